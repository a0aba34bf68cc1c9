/// Why a file was refused, and where.
#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct Error {
    /// The file's name, as the user gave it.
    pub file: String,
    /// The line at fault, counted from 1.
    pub line: Option<u64>,
    /// What is wrong.
    pub cause: String,
}

/// Users' text, made safe and short enough for a message.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
