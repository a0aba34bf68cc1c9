//! The kernel's own figures for this process. Each is `None` where the system does not give it.
#![allow(unsafe_code)]

/// A size in `/proc/self/status`.
fn status_bytes(key: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(key))?;
    line.trim().strip_suffix(" kB")?.parse::<u64>().ok().map(|kib| kib * 1024)
}

pub fn resident_bytes() -> Option<u64> {
    status_bytes("VmRSS:")
}

pub fn peak_resident_bytes() -> Option<u64> {
    status_bytes("VmHWM:")
}

/// What RSS leaves out: the unmapped parts of huge pages, which stay allocated until the kernel splits
/// them. Only root may read this.
#[cfg(target_os = "linux")]
pub fn hidden_bytes() -> Option<u64> {
    use std::collections::HashMap;
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    const PAGE: u64 = 4096;
    const FRAMES_IN_HUGE: u64 = 512;
    const PRESENT: u64 = 1 << 63;
    const FRAME_NUMBER: u64 = (1 << 55) - 1;
    const ANONYMOUS_AND_HUGE: u64 = 1 << 12 | 1 << 22;
    let (entries, flags) = (File::open("/proc/self/pagemap").ok()?, File::open("/proc/kpageflags").ok()?);
    // For each block of frames that could be a huge page: one of ours, and how many are.
    let mut blocks: HashMap<u64, (u64, u64)> = HashMap::new();
    let mut chunk = vec![0; 1 << 16];
    for mapping in std::fs::read_to_string("/proc/self/maps").ok()?.lines().filter(|it| it.contains(" rw-p "))
    {
        let (start, end) = mapping.split(' ').next()?.split_once('-')?;
        let [start, end] =
            [start, end].map(|address| u64::from_str_radix(address, 16).map(|it| it / PAGE * 8));
        let (start, end) = (start.ok()?, end.ok()?);
        for offset in (start..end).step_by(chunk.len()) {
            let chunk = &mut chunk[..(end - offset).min(1 << 16) as usize];
            entries.read_exact_at(chunk, offset).ok()?;
            let present =
                chunk.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it)).filter(|it| it & PRESENT != 0);
            for frame in present.map(|entry| entry & FRAME_NUMBER) {
                blocks.entry(frame / FRAMES_IN_HUGE).or_insert((frame, 0)).1 += 1;
            }
        }
    }
    let mut hidden = 0;
    for &(frame, mapped) in blocks.values().filter(|(_, mapped)| *mapped < FRAMES_IN_HUGE) {
        let mut word = [0; 8];
        flags.read_exact_at(&mut word, frame * 8).ok()?;
        if u64::from_ne_bytes(word) & ANONYMOUS_AND_HUGE == ANONYMOUS_AND_HUGE {
            hidden += (FRAMES_IN_HUGE - mapped) * PAGE;
        }
    }
    // Without the privilege, every frame is numbered 0.
    (blocks.len() > 1).then_some(hidden)
}

#[cfg(not(target_os = "linux"))]
pub fn hidden_bytes() -> Option<u64> {
    None
}

#[cfg(unix)]
pub fn page_faults() -> Option<u64> {
    // SAFETY: a zeroed `rusage` is valid, and the call only writes to it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::getrusage(libc::RUSAGE_SELF, &mut usage) == 0)
            .then_some((usage.ru_minflt + usage.ru_majflt) as u64)
    }
}

#[cfg(not(unix))]
pub fn page_faults() -> Option<u64> {
    None
}
