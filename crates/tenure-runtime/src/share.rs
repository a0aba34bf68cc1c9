/// `auto` leaves a twentieth of a limit free, within these bytes, for page tables, code, and whatever the
/// program does about the exception.
const MARGIN_SHARE: u64 = 20;
const MARGIN_BYTES: [u64; 2] = [24 << 20, 1 << 30];

/// How much a job may use of what the system allows.
#[derive(Clone, Copy)]
pub enum Share {
    Auto,
    /// It leaves the margin too.
    Percent(f64),
}

impl Share {
    /// Children learn the share from this. The pool reads `TENURE_LIMIT`, and knows only sizes.
    pub const VARIABLE: &str = "TENURE_SHARE";

    /// Whether a limit is meant as a share, and not as a size.
    pub fn is_meant(limit: &str) -> bool {
        limit.trim().eq_ignore_ascii_case("auto") || limit.trim_end().ends_with('%')
    }

    /// `setting` is the name for an error.
    pub fn parse(setting: &str, text: &str) -> Result<Self, String> {
        match text.trim().strip_suffix('%').map(|number| number.trim().parse()) {
            None if Self::is_meant(text) => Ok(Self::Auto),
            Some(Ok(percent)) if 0.0 < percent && percent <= 100.0 => Ok(Self::Percent(percent)),
            _ => Err(format!("bad {setting} {text:?}: a percentage must be above 0 and at most 100")),
        }
    }

    pub(crate) fn of(self, limit: u64) -> u64 {
        match self {
            Self::Auto => {
                limit - (limit / MARGIN_SHARE).clamp(MARGIN_BYTES[0], MARGIN_BYTES[1]).min(limit / 2)
            }
            Self::Percent(percent) => (limit as f64 * (percent / 100.0)) as u64,
        }
    }
}
