use std::process::Command;

/// Why nothing was run.
pub struct Failure {
    /// As a shell would give it.
    pub status: u8,
    pub message: String,
}

impl Failure {
    pub(super) fn usage(message: impl ToString) -> Self {
        Self { status: 2, message: message.to_string() }
    }

    pub(super) fn to_start(command: &Command, error: &std::io::Error) -> Self {
        let status = if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 };
        Self { status, message: format!("cannot run {}: {error}", command.get_program().display()) }
    }
}
