//! Moves, gaps and changes of advice split mappings, and a process may have only so many. Those calls stop
//! once it has a third.

use std::fs::File;
use std::io::Read;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

const USUAL_MAXIMUM: isize = 65_530;
/// Counting is slow, so it waits until our calls might have made this many mappings.
const FIRST_COUNT_AFTER: isize = 4096;

/// Above zero, how many mappings may be made before the next count. Below, refusals since the last.
static ALLOWANCE: AtomicIsize = AtomicIsize::new(FIRST_COUNT_AFTER);

/// Whether a call may be made that could add this many mappings.
pub(super) fn make_room(mappings: usize) -> bool {
    let cost = mappings as isize;
    let before = ALLOWANCE.fetch_sub(cost, Relaxed);
    if before >= cost {
        return true;
    }
    if (-USUAL_MAXIMUM..0).contains(&before) {
        return false;
    }
    let room =
        maximum().unwrap_or(USUAL_MAXIMUM) / 3 - tenure_os::thread::uncancelled(count).unwrap_or(0) - cost;
    // A little room would only bring the next count soon.
    let has_room = room >= FIRST_COUNT_AFTER;
    ALLOWANCE.store(if has_room { room } else { -1 }, Relaxed);
    has_room
}

fn maximum() -> Option<isize> {
    tenure_os::process::read_setting("/proc/sys/vm/max_map_count", &mut [0; 64])?.trim().parse().ok()
}

fn count() -> Option<isize> {
    let mut maps = File::open("/proc/self/maps").ok()?;
    let (mut chunk, mut lines) = ([0; 4096], 0);
    loop {
        match maps.read(&mut chunk).ok()? {
            0 => return Some(lines),
            length => lines += chunk[..length].iter().filter(|&&byte| byte == b'\n').count() as isize,
        }
    }
}
