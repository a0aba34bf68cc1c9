//! The `tenure` command.

fn main() -> std::process::ExitCode {
    let itself = std::env::current_exe().unwrap_or_else(|_| "tenure".into());
    tenure_cli::run(&[itself.into()], std::env::args_os().skip(1)).into()
}
