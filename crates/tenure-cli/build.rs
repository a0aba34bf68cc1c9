//! Builds the library that `tenure run` preloads, for the command to carry. Cargo cannot yet depend on a shared library.
//!
//! `PREBUILT_TENURE_PRELOAD` names a file to carry instead, as where there is no linker for the target.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-env-changed=PREBUILT_TENURE_PRELOAD");
    let variable = |name| env::var(name).unwrap_or_default();
    let output = PathBuf::from(variable("OUT_DIR"));
    let is_supported =
        variable("CARGO_CFG_TARGET_OS") == "linux" && variable("CARGO_CFG_TARGET_ENV") == "gnu";
    let built = || {
        env::var("DEP_TENURE_PRELOAD_FOLDER")
            .ok()
            .filter(|_| is_supported)
            .map(|it| build(Path::new(&it), &output))
    };
    let library = env::var_os("PREBUILT_TENURE_PRELOAD").map(PathBuf::from).or_else(built);
    let bytes = library.map_or(Ok(Vec::new()), std::fs::read).expect("the preloaded library cannot be read");
    std::fs::write(output.join("preload.so"), bytes).expect("the build's folder cannot be written");
}

fn build(source: &Path, output: &Path) -> PathBuf {
    let variable = |name| env::var(name).expect("Cargo sets it");
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    // The script has a folder for each set of features and flags. They share one beside the profile's.
    let folder = output.ancestors().nth(3).unwrap_or(output).join("preload");
    let status = Command::new(variable("CARGO"))
        .args(["rustc", "--lib", "--crate-type=cdylib", "--target", &target])
        .args((profile == "release").then_some("--release"))
        .arg("--manifest-path")
        .arg(source.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(&folder)
        .args(["--", "-Cstrip=debuginfo"])
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status();
    assert!(status.is_ok_and(|status| status.success()), "the preloaded library does not build");
    let library = folder.join(target).join(profile).join("libtenure_preload.so");
    let sources = std::fs::read_to_string(library.with_extension("d")).unwrap_or_default();
    for source in sources.trim().replace("\\ ", "\0").split(' ').skip(1) {
        println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
    }
    library
}
