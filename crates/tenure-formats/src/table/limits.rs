//! The most that is read.

/// The longest row.
pub const MAX_LINE_BYTES: usize = 1 << 20;
/// The most lines in a file.
pub const MAX_LINES: u64 = 50_000_000;
/// The largest file.
pub const MAX_FILE_BYTES: u64 = 2 << 30;
