//! What the kernel says of a process's memory, and allows it. Only what takes the id of a process or a thread allocates.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr;

use rustix::process::{Pid, Resource, getrlimit, test_kill_process};

use crate::thread::uncancelled;

#[inline]
pub fn page_size() -> usize {
    // SAFETY: the call only reads a value. The kernel's own list, which rustix reads, may be out of reach in a sandbox.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The start of a small file.
pub fn read_setting<'a>(path: &str, text: &'a mut [u8]) -> Option<&'a str> {
    let length = uncancelled(|| File::open(path)?.read(text)).ok()?;
    str::from_utf8(&text[..length]).ok()
}

/// The number after a key, in a file such as `/proc/meminfo` or `memory.stat`. A size is in bytes.
pub fn figure(text: &str, key: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_ascii_whitespace);
    let mut words =
        lines.find_map(|mut words| (words.next()?.trim_end_matches(':') == key).then_some(words))?;
    let number: u64 = words.next()?.parse().ok()?;
    Some(if words.next() == Some("kB") { number << 10 } else { number })
}

/// A process's `status` file. It is empty if the process is gone.
pub struct Status(String);

impl Status {
    pub fn own() -> Self {
        Self::read("/proc/self/status")
    }

    pub fn of(pid: u32) -> Self {
        Self::read(&format!("/proc/{pid}/status"))
    }

    fn read(path: &str) -> Self {
        Self(String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned())
    }

    pub fn bytes(&self, key: &str) -> Option<u64> {
        figure(&self.0, key)
    }

    /// The start of its program's name.
    pub fn name(&self) -> &str {
        self.0.lines().next().and_then(|line| line.strip_prefix("Name:")).unwrap_or_default().trim()
    }

    /// The resident memory that no file backs, private or shared.
    pub fn memory(&self) -> Option<u64> {
        Some(self.bytes("RssAnon")? + self.bytes("RssShmem")?)
    }
}

/// Like [`Status::memory`], but a page that processes share is divided among them. It takes milliseconds to read.
pub fn proportional_memory(pid: u32) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    Some(figure(&text, "Pss_Anon")? + figure(&text, "Pss_Shmem")?)
}

/// Reads this process's RSS in a microsecond. A forked child needs its own.
pub struct Gauge(File);

#[derive(Clone, Copy, Default)]
pub struct Rss {
    pub private: usize,
    /// Files and shared memory.
    pub mapped: usize,
}

impl Gauge {
    pub fn open() -> Option<Self> {
        File::open(Rss::PATH).ok().map(Self)
    }

    pub fn read(&self) -> Option<Rss> {
        Rss::read(&self.0)
    }
}

impl Rss {
    pub const PATH: &str = "/proc/self/statm";

    pub fn read(file: &File) -> Option<Self> {
        let mut text = [0; 160];
        let length = file.read_at(&mut text, 0).ok()?;
        let mut pages = str::from_utf8(&text[..length]).ok()?.split(' ').skip(1).map(str::parse::<usize>);
        let (all, mapped) = (pages.next()?.ok()?, pages.next()?.ok()?);
        Some(Rss { private: all.saturating_sub(mapped) * page_size(), mapped: mapped * page_size() })
    }
}

/// The most bytes that the process has had resident, or that its parent had when it was started.
pub fn peak_resident_bytes() -> usize {
    usage(libc::RUSAGE_THREAD).ru_maxrss as usize * 1024
}

fn usage(whose: i32) -> libc::rusage {
    // SAFETY: a zeroed `rusage` is valid, and the call only writes to it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(whose, &mut usage);
        usage
    }
}

/// How many page faults the process has had that needed no disk.
pub fn minor_faults() -> usize {
    usage(libc::RUSAGE_SELF).ru_minflt as usize
}

/// What the process has changed in any file, and not discarded before it was written.
pub fn written_bytes() -> Option<u64> {
    let mut text = [0; 512];
    let text = read_setting("/proc/self/io", &mut text)?;
    figure(text, "write_bytes")?.checked_sub(figure(text, "cancelled_write_bytes")?)
}

/// Ends the process, and runs none of its code.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: the call has no requirements.
    unsafe { libc::_exit(status) }
}

/// Whether a process is still running. A zombie is not.
pub fn is_running(pid: u32) -> bool {
    Status::of(pid).bytes("VmSize").is_some()
}

/// Whether no process has this id any more.
pub fn is_gone(pid: u32) -> bool {
    Pid::from_raw(pid as i32).is_none_or(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}

/// The soft limits of `ulimit -v` and `ulimit -d`.
pub fn address_limits() -> [Option<u64>; 2] {
    [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current)
}

/// How much of the base pages inside a range is in memory. Addresses that are not mapped have none.
pub fn resident_bytes(range: Range<usize>) -> usize {
    let mut pages = 0;
    each_residency(range, |flags| pages += flags.iter().map(|&flag| usize::from(flag & 1)).sum::<usize>());
    pages * page_size()
}

/// Calls back with a byte for each base page inside a range, in turn, whose lowest bit says that it is in memory.
pub fn each_residency(range: Range<usize>, mut visit: impl FnMut(&[u8])) {
    const FLAGS: usize = 4096;
    let (page, mut flags) = (page_size(), [0u8; FLAGS]);
    let pages = range.start.div_ceil(page)..range.end / page;
    for first in pages.clone().step_by(FLAGS) {
        let flags = &mut flags[..FLAGS.min(pages.end - first)];
        let start = ptr::without_provenance_mut(first * page);
        // SAFETY: the kernel checks the range, and only writes a flag for each page.
        if unsafe { libc::mincore(start, flags.len() * page, flags.as_mut_ptr()) } != 0 {
            flags.fill(0);
        }
        visit(flags);
    }
}

/// Whether a descriptor's file lies in memory, as those of `/dev/shm` and `memfd_create` do.
pub fn is_in_memory(descriptor: i32) -> bool {
    // SAFETY: a zeroed result is valid, and the call only writes to it. It fails for a closed descriptor.
    unsafe {
        let mut system: libc::statfs = std::mem::zeroed();
        libc::fstatfs(descriptor, &mut system) == 0 && system.f_type as u32 == libc::TMPFS_MAGIC as u32
    }
}

/// Runs an action, and leaves `errno` as it was.
#[inline]
pub fn keeping_errno<R>(action: impl FnOnce() -> R) -> R {
    // SAFETY: `errno` is this thread's own.
    unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        let result = action();
        *errno = before;
        result
    }
}

pub fn set_errno(code: i32) {
    // SAFETY: `errno` is this thread's own.
    unsafe { *libc::__errno_location() = code };
}
