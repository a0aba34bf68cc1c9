//! The kernel's figures for this process, and ways to use a pool.

use std::collections::HashSet;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use tenure::{Buffer, Pool};

use crate::support::{KIB, MIB};

pub fn status(key: &str) -> usize {
    let status = ["status", "smaps_rollup"]
        .map(|file| std::fs::read_to_string(format!("/proc/self/{file}")).unwrap())
        .concat();
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap().trim();
    value
        .strip_suffix(" kB")
        .map_or_else(|| value.parse().unwrap(), |kib| kib.parse::<usize>().unwrap() * KIB)
}

pub fn faults() -> i64 {
    let mut usage = unsafe { std::mem::zeroed() };
    unsafe { libc::getrusage(libc::RUSAGE_SELF, &mut usage) };
    usage.ru_minflt
}

pub fn touched(pool: &Pool, size: usize) -> Buffer {
    let buffer = pool.allocate(size).unwrap();
    (0..size).step_by(4 * KIB).for_each(|offset| unsafe { buffer.address().add(offset).write_volatile(1) });
    buffer
}

/// Runs `child` in a forked process, and returns what waits for its success.
pub fn fork(child: impl FnOnce()) -> Box<dyn FnOnce()> {
    let process = unsafe { libc::fork() };
    if process == 0 {
        unsafe { libc::alarm(60) };
        let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).is_err();
        unsafe { libc::_exit(failed.into()) };
    }
    Box::new(move || {
        let mut status = -1;
        unsafe { libc::waitpid(process, &mut status, 0) };
        assert_eq!(status, 0);
    })
}

/// Blocks come and go in a way that needs moves.
pub fn churn(pool: &Pool, steps: usize, allocate: fn(&Pool, usize) -> Buffer) -> Vec<Option<Buffer>> {
    let mut random = fastrand::Rng::with_seed(4);
    let mut held: Vec<Option<Buffer>> = (0..12).map(|_| None).collect();
    for _ in 0..steps {
        let (place, size) = (&mut held[random.usize(..12)], random.usize(MIB..12 * MIB));
        *place = None;
        *place = Some(allocate(pool, size));
    }
    held
}

pub fn mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

pub fn most_mappings() -> usize {
    std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap()
}

/// Says that the test skipped if it has none.
pub fn has_huge_pages() -> bool {
    let setting = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    let has = setting.is_ok_and(|setting| !setting.contains("[never]"));
    if !has {
        eprintln!("SKIPPED: the system has no huge pages");
    }
    has
}

/// The memory behind some addresses, with each huge page whole however little of it is mapped. `None`
/// without root.
pub fn physical_bytes(range: Range<usize>) -> Option<usize> {
    let (pages, flags) = (File::open("/proc/self/pagemap").ok()?, File::open("/proc/kpageflags").ok()?);
    let word = |file: &File, index: u64| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, index * 8).map(|()| u64::from_ne_bytes(bytes)).unwrap()
    };
    let entries = range.step_by(4 * KIB).map(|address| word(&pages, address as u64 / 4096));
    let frames = entries.filter(|entry| entry >> 63 == 1).map(|entry| entry % (1 << 55));
    let is_huge = |frame| word(&flags, frame) >> 22 & 1 == 1;
    let units: HashSet<_> =
        frames.map(|frame| if is_huge(frame) { (frame / 512, 2 * MIB) } else { (frame, 4 * KIB) }).collect();
    Some(units.iter().map(|(_, bytes)| bytes).sum())
}
