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
