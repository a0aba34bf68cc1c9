//! `--ram`: the size for the job, which may be given as a share of what the system allows.

use std::path::Path;

use tenure::{ByteSize, Error};
use tenure_os::cgroup;
use tenure_os::process::Status;

use crate::share::Share;

pub const VARIABLE: &str = "TENURE_RAM";
pub const FOLDER_VARIABLE: &str = "TENURE_SPILL_DIR";

/// `auto` leaves this share of the memory, within these bytes, to the program's code and files, which are not counted.
const CACHE_SHARE: u64 = 8;
const CACHE_BYTES: [u64; 2] = [24 << 20, 2 << 30];

pub fn parse(text: &str) -> Result<usize, String> {
    if !Share::is_meant(text) {
        return text.parse().map(|ByteSize(bytes)| bytes as usize).map_err(|error| match error {
            Error::Setting { reason, .. } => format!("bad ram {text:?}: {reason}, or auto, or a percentage"),
            other => other.to_string(),
        });
    }
    let share = Share::parse("ram", text)?;
    let usages = cgroup::usages(&cgroup::find(Path::new("/proc/self")));
    let usages = usages.ok_or("the machine's memory is unknown; give ram as a size")?;
    let own = Status::own().memory().unwrap_or(0);
    let sizes = usages.into_iter().map(|usage| match share {
        Share::Percent(_) => share.of(usage.limit),
        Share::Auto => {
            let available = usage.limit.saturating_sub(usage.used.saturating_sub(own));
            available.saturating_sub((available / CACHE_SHARE).clamp(CACHE_BYTES[0], CACHE_BYTES[1]))
        }
    });
    Ok(sizes.fold(u64::MAX, u64::min) as usize)
}
