//! Which system call a thread sleeps in, and how to start that again after a signal.

use std::ffi::{c_int, c_long};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

pub const IS_SUPPORTED: bool =
    cfg!(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")));

/// The call's number, its first two arguments, the stack pointer and the program counter.
pub type Call = [usize; WORDS];
pub const WORDS: usize = 5;

pub enum Activity {
    Gone,
    /// It runs, or waits in a call that a signal would cut short, such as a `write` to a pipe.
    Busy,
    Asleep,
}

/// Those that have done nothing when a signal ends them.
const WAITS: &[c_long] = &[
    libc::SYS_futex,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigsuspend,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_flock,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_select,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_pause,
];

/// News of a sleep is stale after this long. The thread could by then have woken, and begun another call.
const FRESH: Duration = Duration::from_micros(25);

fn open(thread: i32, name: &str) -> Option<File> {
    let mut path = std::io::Cursor::new([0; 48]);
    write!(path, "/proc/self/task/{thread}/{name}").ok()?;
    File::open(str::from_utf8(&path.get_ref()[..path.position() as usize]).ok()?).ok()
}

fn read<'a>(file: &File, text: &'a mut [u8]) -> Option<&'a [u8]> {
    file.read_at(text, 0).ok().map(|length| &text[..length])
}

/// If it sleeps, `wake` may get its call, and must act at once.
pub fn activity(thread: i32, wake: impl FnOnce(Call)) -> Activity {
    let mut text = [0; 256];
    let stat = open(thread, "stat").and_then(|file| read(&file, &mut text));
    // The state follows the name, which may hold any bytes.
    match stat.and_then(|stat| stat.rsplit(|&byte| byte == b')').next()?.get(1)) {
        Some(b'S') => {}
        Some(b'Z' | b'X') => return Activity::Gone,
        _ if crate::thread::exists(thread) => return Activity::Busy,
        _ => return Activity::Gone,
    }
    let Some(file) = open(thread, "syscall") else { return Activity::Busy };
    let mut look = || {
        let start = Instant::now();
        Some((parse(str::from_utf8(read(&file, &mut text)?).ok()?)?, start))
    };
    // The first look is the slower, and shows how slow the machine is.
    let Some(first) = look().map(|(_, start)| start.elapsed()) else { return Activity::Busy };
    let Some((call, start)) = look() else { return Activity::Busy };
    (start.elapsed() < FRESH.max(first)).then(|| wake(call));
    Activity::Asleep
}

fn parse(text: &str) -> Option<Call> {
    let mut words = text.split_ascii_whitespace();
    let (number, mut values) = (words.next()?.parse::<c_long>().ok()?, [0; 8]);
    for value in &mut values {
        *value = usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    }
    let takes_any_length = |flags: usize| flags & libc::MSG_WAITALL as usize == 0;
    let can_restart = match number {
        libc::SYS_recvfrom => takes_any_length(values[3]),
        libc::SYS_recvmsg => takes_any_length(values[2]),
        _ => WAITS.contains(&number),
    };
    can_restart.then_some([number as usize, values[0], values[1], values[6], values[7]])
}

/// If our signal alone has ended that call, the thread makes it again as it leaves the handler.
pub fn restart(signal: c_int, call: Call, context: &mut libc::ucontext_t) {
    let mut pending = 0u64;
    // SAFETY: the call writes eight bytes, and a set of signals starts with as many.
    let blocked: u64 = unsafe {
        libc::syscall(libc::SYS_rt_sigpending, &raw mut pending, 8);
        (&raw const context.uc_sigmask).cast::<u64>().read()
    };
    if pending & !blocked & !(1 << (signal - 1)) == 0 {
        rewind(call, &mut context.uc_mcontext);
    }
}

const INTERRUPTED: usize = -libc::EINTR as usize;

#[cfg(target_arch = "x86_64")]
fn rewind([number, first, second, stack, counter]: Call, machine: &mut libc::mcontext_t) {
    use libc::{REG_RAX, REG_RDI, REG_RIP, REG_RSI, REG_RSP};
    let found = [REG_RAX, REG_RDI, REG_RSI, REG_RSP, REG_RIP].map(|it| machine.gregs[it as usize] as usize);
    if found == [INTERRUPTED, first, second, stack, counter] {
        machine.gregs[REG_RAX as usize] = number as i64;
        machine.gregs[REG_RIP as usize] -= 2;
    }
}

#[cfg(target_arch = "aarch64")]
fn rewind([number, first, second, stack, counter]: Call, machine: &mut libc::mcontext_t) {
    let found = [machine.regs[8], machine.regs[0], machine.regs[1], machine.sp, machine.pc];
    if found.map(|it| it as usize) == [number, INTERRUPTED, second, stack, counter] {
        machine.regs[0] = first as u64;
        machine.pc -= 4;
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn rewind(_: Call, _: &mut libc::mcontext_t) {}
