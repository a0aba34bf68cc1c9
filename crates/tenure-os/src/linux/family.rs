//! A child process and its descendants, seen from outside.

use std::mem;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use procfs::process::Process;

/// What a child and the descendants that it waited for have used.
pub struct Ended {
    pub status: ExitStatus,
    pub processor_time: Duration,
    /// The highest RSS of any one of them.
    pub peak_bytes: u64,
}

static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// Notes whether the process was started with `SIGPIPE` ignored, as services are. It must run before Rust's `main`.
pub extern "C" fn note_ignored_signals() {
    // SAFETY: a zeroed action is valid, and the call only reads the current one.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut current);
        IGNORED_SIGPIPE.store(current.sa_sigaction == libc::SIG_IGN, Relaxed);
    }
}

/// Passes that on. A command otherwise starts with the default action.
pub fn keep_ignored_signals(command: &mut Command) {
    if IGNORED_SIGPIPE.load(Relaxed) {
        // SAFETY: the call is safe between `fork` and `exec`.
        unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGPIPE, libc::SIG_IGN))) };
    }
}

/// Asks a process to end.
pub fn terminate(pid: u32) {
    use rustix::process::{Pid, Signal, kill_process};
    Pid::from_raw(pid as i32).map(|pid| kill_process(pid, Signal::TERM));
}

/// Waits for a child to end.
pub fn wait(pid: u32) -> std::io::Result<Ended> {
    // SAFETY: a zeroed `rusage` is valid, and the call only writes to it and to the status.
    let (status, usage) = unsafe {
        let (mut status, mut usage): (_, libc::rusage) = (0, mem::zeroed());
        while libc::wait4(pid as libc::pid_t, &mut status, 0, &mut usage) < 0 {
            let error = std::io::Error::last_os_error();
            if error.kind() != std::io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        (status, usage)
    };
    let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    Ok(Ended {
        status: ExitStatus::from_raw(status),
        processor_time: time(usage.ru_utime) + time(usage.ru_stime),
        peak_bytes: usage.ru_maxrss as u64 * 1024,
    })
}

/// Whether this process has a child, running or not. It is far quicker than [`members`].
pub fn has_children() -> bool {
    use rustix::process::{WaitId, WaitIdOptions, waitid};
    waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}

/// A process and its descendants.
pub fn members(pid: u32) -> Vec<u32> {
    let (mut family, mut next) = (vec![pid], 0);
    while let Some(&member) = family.get(next) {
        let threads = Process::new(member as i32).and_then(|process| process.tasks()).into_iter().flatten();
        family.extend(threads.flatten().filter_map(|thread| thread.children().ok()).flatten());
        next += 1;
    }
    family
}

/// A process's PSS, in which a page that processes share is divided among them.
pub fn proportional_bytes(pid: u32) -> Option<u64> {
    let rollup = Process::new(pid as i32).ok()?.smaps_rollup().ok()?;
    rollup.memory_map_rollup.iter().find_map(|all| all.extension.map.get("Pss").copied())
}
