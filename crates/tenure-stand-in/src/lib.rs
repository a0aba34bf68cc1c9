//! A strict stand-in for the CUDA driver, for tests. `driver/driver.cpp` says how it behaves.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/driver");

/// Whether the tests are to use the machine's own driver and GPU.
pub fn on_hardware() -> bool {
    env::var_os("TEST_ON_GPU").is_some()
}

/// The `LD_LIBRARY_PATH` that makes the stand-in a process's driver, unless the tests are on hardware.
/// It is compiled once, under `scratch`.
pub fn library_path(scratch: &str) -> OsString {
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let own = (!on_hardware()).then(|| folder(scratch));
    let own = own.filter(|own| env::split_paths(&inherited).next().as_ref() != Some(own));
    env::join_paths(own.into_iter().chain(env::split_paths(&inherited).filter(|path| path != Path::new(""))))
        .unwrap()
}

/// The folder that has the stand-in as `libcuda.so.1`.
pub fn folder(scratch: &str) -> PathBuf {
    let mut sources: Vec<_> = fs::read_dir(SOURCES).unwrap().map(|entry| entry.unwrap().path()).collect();
    sources.sort();
    let mut hasher = DefaultHasher::new();
    sources.iter().for_each(|path| fs::read(path).unwrap().hash(&mut hasher));
    let folder = Path::new(scratch).join(format!("stand-in-{:x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = fs::File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join("libcuda.so.1").exists() {
        assert!(Command::new(format!("{SOURCES}/build")).arg(&folder).status().unwrap().success());
    }
    folder
}
