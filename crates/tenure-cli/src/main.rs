//! The `tenure` command.

use tenure_cli::{Installation, Preload};

/// Rust's own start-up ignores `SIGPIPE`, so this comes before it.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = tenure_os::family::note_ignored_signals;

fn main() -> std::process::ExitCode {
    let itself = std::env::current_exe().unwrap_or_else(|_| "tenure".into());
    let preload = Preload::Bytes(include_bytes!(concat!(env!("OUT_DIR"), "/preload.so")));
    tenure_cli::run(
        &Installation { itself: vec![itself.into()], preload, python: "python3".into() },
        std::env::args_os().skip(1),
    )
    .into()
}
