//! What another thread of this process is doing.

use super::process::read_setting;

const IDLE_CALLS: &[libc::c_long] = &[
    libc::SYS_clock_nanosleep,
    libc::SYS_pselect6,
    libc::SYS_ppoll,
    libc::SYS_epoll_pwait,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// It runs, or waits for a processor.
    Running,
    /// It waits for time to pass, or for a descriptor.
    Idle,
    /// It waits for the lock or condition at this address.
    Futex(usize),
    /// It is blocked in some other way.
    Blocked,
}

impl Activity {
    /// By the system's id. `None` if the kernel does not say.
    pub fn of(thread: u32) -> Option<Self> {
        let mut text = [0; 32];
        let mut words =
            read_setting(&format!("/proc/self/task/{thread}/syscall"), &mut text)?.split_ascii_whitespace();
        Some(match words.next()?.parse() {
            Err(_) => Self::Running,
            Ok(call) if IDLE_CALLS.contains(&call) => Self::Idle,
            Ok(libc::SYS_futex) => {
                Self::Futex(usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?)
            }
            Ok(_) => Self::Blocked,
        })
    }
}
