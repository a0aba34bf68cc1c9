//! What the kernel and `malloc` say of this process's memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

/// The number after a key, in a file of the kernel's such as `/proc/meminfo`. A size is in bytes.
pub fn figure(text: &str, key: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_ascii_whitespace);
    let mut words =
        lines.find_map(|mut words| (words.next()?.trim_end_matches(':') == key).then_some(words))?;
    let number: u64 = words.next()?.parse().ok()?;
    Some(if words.next() == Some("kB") { number << 10 } else { number })
}

/// A process's `status` file, or nothing if it is gone.
pub fn status(pid: Option<u32>) -> String {
    let process = pid.map_or("self".to_owned(), |pid| pid.to_string());
    let bytes = std::fs::read(format!("/proc/{process}/status")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Whether a process is still running.
pub fn is_running(pid: u32) -> bool {
    figure(&status(Some(pid)), "VmSize").is_some()
}

pub fn page_size() -> usize {
    // SAFETY: the call only reads a value.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// How much of a range of addresses is resident. Nothing, if it is not all mapped.
pub fn resident_bytes(range: Range<usize>) -> usize {
    const PAGES: usize = 4096;
    let page = page_size();
    let (mut flags, mut pages) = ([0u8; PAGES], 0);
    for start in (range.start / page * page..range.end).step_by(PAGES * page) {
        let count = (range.end - start).div_ceil(page).min(PAGES);
        // SAFETY: the kernel checks the range, and writes one byte for each of its pages.
        if unsafe { libc::mincore(start as *mut c_void, count * page, flags.as_mut_ptr()) } == 0 {
            pages += flags[..count].iter().map(|flag| usize::from(flag & 1)).sum::<usize>();
        }
    }
    (pages * page).min(range.len())
}

/// The most bytes that the process has had resident.
pub fn peak_resident_bytes() -> u64 {
    // SAFETY: a zeroed `rusage` is valid, and the call only writes to it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_maxrss as u64 * 1024
    }
}

/// What `malloc` has taken from the system, or 0 if it does not say.
pub fn malloc_bytes() -> u64 {
    /// `mallinfo2`, which glibc has had since 2.33.
    #[repr(C)]
    struct Info {
        heap_bytes: usize,
        _counts: [usize; 3],
        mapped_bytes: usize,
        _rest: [usize; 5],
    }
    static INFO: LazyLock<Option<extern "C" fn() -> Info>> =
        // SAFETY: that is the function's signature, and null is `None`.
        LazyLock::new(|| unsafe {
            std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"mallinfo2".as_ptr()))
        });
    INFO.map(|info| info()).map_or(0, |info| (info.heap_bytes + info.mapped_bytes) as u64)
}

/// The processor time that this thread has used.
pub fn thread_time() -> Duration {
    clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The time since the system started, to a few milliseconds. It is cheap, and the same in every process.
#[inline]
pub fn coarse_time() -> Duration {
    clock(libc::CLOCK_MONOTONIC_COARSE)
}

#[inline]
fn clock(which: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(which, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Gives a new thread an empty table of descriptors of its own, so that the files which it opens
/// cannot disturb a program that closes or numbers its own.
pub fn leave_descriptors() {
    // SAFETY: the table is copied before anything is closed, so other threads' descriptors stay open.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
}

/// Calls a function with the exit status, after Python has shut down.
pub fn on_exit(action: fn(u8)) -> bool {
    type Handler = extern "C" fn(i32, *mut c_void);
    extern "C" fn call(status: i32, action: *mut c_void) {
        // SAFETY: it is the argument that was registered below.
        unsafe { std::mem::transmute::<*mut c_void, fn(u8)>(action)(status as u8) }
    }
    // SAFETY: that is the signature in glibc, and null is `None`. This library is never unloaded.
    unsafe {
        let register: Option<extern "C" fn(Handler, *mut c_void) -> i32> =
            std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"on_exit".as_ptr()));
        register.is_some_and(|register| register(call, action as *mut c_void) == 0)
    }
}

/// Whether no process has this id any more.
pub fn is_gone(pid: u32) -> bool {
    // SAFETY: signal 0 is never sent.
    let failed = unsafe { libc::kill(pid as libc::pid_t, 0) } != 0;
    failed && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}

/// The soft limits of `ulimit -v` and `ulimit -d`.
pub fn address_limits() -> [Option<u64>; 2] {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the call only writes to `limit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        Some(limit.rlim_cur).filter(|&limit| limit != libc::RLIM_INFINITY)
    })
}
