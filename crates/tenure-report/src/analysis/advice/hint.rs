use serde::Serialize;

use crate::analysis::lines::Location;

/// A change that would lower the job's memory.
#[derive(Clone, Debug, Serialize)]
pub struct Hint {
    pub kind: &'static str,
    /// The line to change.
    #[serde(flatten)]
    pub location: Location,
    /// What it would set free: all of a leak, and else what it takes off the peak.
    pub bytes: u64,
    /// The job's total afterwards, or on a device its peak there.
    pub predicted_bytes: u64,
    pub saved_bytes: u64,
    /// Whether that is within the size that was asked for. Null if none was.
    pub reaches: Option<bool>,
    /// Its first sentence says what to do.
    pub text: String,
}

impl Hint {
    pub fn new(kind: &'static str, location: Location, [total, predicted]: [u64; 2], text: String) -> Self {
        let (predicted_bytes, saved_bytes) = (predicted.min(total), total.saturating_sub(predicted));
        Self { kind, location, bytes: saved_bytes, predicted_bytes, saved_bytes, reaches: None, text }
    }
}
