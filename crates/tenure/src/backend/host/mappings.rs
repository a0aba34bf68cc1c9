//! Moves split mappings, and a process may have only so many. They may take half.

use std::fs::File;
use std::io::Read;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

const USUAL_MAXIMUM: isize = 65_530;
/// Counting is slow, so it waits until moves might have made this many mappings.
const FIRST_COUNT_AFTER: isize = 4096;

/// Above zero, how many mappings may be made before the next count. Below, refusals since the last.
static ALLOWANCE: AtomicIsize = AtomicIsize::new(FIRST_COUNT_AFTER);

/// Whether this many pages may move.
pub(super) fn make_room(pages: usize) -> bool {
    // Each page may be a mapping, and each range may split the one that it lies in.
    let cost = pages as isize + 4;
    let before = ALLOWANCE.fetch_sub(cost, Relaxed);
    if before >= cost {
        return true;
    }
    if (-USUAL_MAXIMUM..0).contains(&before) {
        return false;
    }
    let room = maximum().unwrap_or(USUAL_MAXIMUM) / 2 - count().unwrap_or(0) - cost;
    ALLOWANCE.store(room.max(-1), Relaxed);
    room >= 0
}

fn maximum() -> Option<isize> {
    let mut text = [0; 32];
    let length = File::open("/proc/sys/vm/max_map_count").ok()?.read(&mut text).ok()?;
    str::from_utf8(&text[..length]).ok()?.trim().parse().ok()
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
