//! Builds the libraries, and C programs against them.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

pub const CRATE: &str = env!("CARGO_MANIFEST_DIR");

/// `cargo test` does not build libraries that only C can link.
pub static LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    // With the arguments of `scripts/test`, the dependencies that it built serve.
    let arguments = ["build", "--all-features", "--lib", "--tests"];
    succeed(Command::new(env!("CARGO")).args(arguments).current_dir(format!("{CRATE}/../..")));
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("debug")
});

pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    output
}

/// Compiles a program, and returns the command that runs it.
pub fn compile(source: &str, library: &str) -> Command {
    let test = std::thread::current().name().unwrap().to_owned();
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{library}"));
    let mut compiler = Command::new("cc");
    compiler.current_dir(CRATE).args(["-std=c11", "-Wall", "-Wextra", "-Werror", "-Iinclude", source]);
    succeed(compiler.arg(LIBRARIES.join(library)).args(["-lpthread", "-ldl", "-lm", "-o"]).arg(&program));
    Command::new(program)
}
