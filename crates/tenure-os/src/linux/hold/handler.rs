//! Where a held thread waits.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize};
use std::{mem, ptr};

use once_cell::race::OnceBox;
use rustix::thread::futex;

use super::sleep::{self, Call};
use crate::process::keeping_errno;

/// glibc keeps this signal for `setuid`. So a program can neither block nor catch it, and glibc ignores a timer's.
pub const SIGNAL: c_int = 33;
/// A braked thread goes on after this long without progress, since it may have a lock that the progress needs.
const STALL: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Run,
    Brake,
    Stop,
}

static LEVEL: AtomicU32 = AtomicU32::new(Level::Run as u32);
static PROGRESS: AtomicU32 = AtomicU32::new(0);
static THEIRS: AtomicUsize = AtomicUsize::new(0);
pub static SEATS: [Seat; 1024] = [const { Seat::new() }; 1024];

/// What a thread's signal points to.
pub struct Seat {
    /// The id of the thread that waits here, or 0.
    pub holder: AtomicI32,
    /// The call that it was woken from.
    call: [AtomicUsize; sleep::WORDS],
}

impl Seat {
    const fn new() -> Self {
        Self { holder: AtomicI32::new(0), call: [const { AtomicUsize::new(0) }; sleep::WORDS] }
    }

    pub fn note(&self, call: Call) {
        self.call.iter().zip(call).for_each(|(word, value)| word.store(value, SeqCst));
    }

    pub fn vacate(&self) {
        if self.holder.load(SeqCst) != 0 {
            self.holder.store(0, SeqCst);
        }
    }

    fn wait(&self) {
        let id = crate::thread::id();
        // The stopper sets the level and then reads the seat, so one of the two sees the other.
        while level() == Level::Stop || level() == Level::Brake && !is_excused() {
            self.holder.store(id, SeqCst);
            let (seen, progress) = (LEVEL.load(SeqCst), PROGRESS.load(SeqCst));
            let is_late = seen != Level::Run as u32
                && futex::wait(&LEVEL, futex::Flags::PRIVATE, seen, Some(&STALL)).is_err();
            let _ = self.holder.compare_exchange(id, 0, SeqCst, SeqCst);
            if is_late && PROGRESS.load(SeqCst) == progress && level() == Level::Brake {
                return;
            }
        }
    }
}

/// A key, since the first use of a thread-local variable in a library may allocate.
static EXCUSE: OnceBox<Option<libc::pthread_key_t>> = OnceBox::new();

/// Runs an action that the brake lets pass, such as one with a lock that the braking thread needs.
pub fn excused<R>(action: impl FnOnce() -> R) -> R {
    // SAFETY: the key is made before it is used, and its values are never followed.
    unsafe {
        let mut key = 0;
        let make = || Box::new((libc::pthread_key_create(&mut key, None) == 0).then_some(key));
        let Some(key) = *EXCUSE.get_or_init(make) else { return action() };
        let before = libc::pthread_getspecific(key);
        libc::pthread_setspecific(key, ptr::dangling());
        let result = action();
        libc::pthread_setspecific(key, before);
        result
    }
}

fn is_excused() -> bool {
    // SAFETY: the key has been made.
    EXCUSE.get().copied().flatten().is_some_and(|key| unsafe { !libc::pthread_getspecific(key).is_null() })
}

pub fn level() -> Level {
    [Level::Run, Level::Brake, Level::Stop][LEVEL.load(SeqCst) as usize]
}

pub fn set_level(level: Level) {
    if LEVEL.swap(level as u32, SeqCst) != Level::Run as u32 && level == Level::Run {
        let _ = futex::wake(&LEVEL, futex::Flags::PRIVATE, i32::MAX as u32);
    }
}

/// Says that what the braked threads wait for is getting nearer.
pub fn note_progress() {
    PROGRESS.fetch_add(1, SeqCst);
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The kernel's `struct sigaction`. glibc's function refuses the signal.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    flags: usize,
    restorer: usize,
    mask: u64,
}

/// Puts our handler in front of glibc's. False if that is not there.
pub fn install() -> bool {
    let (mut action, none) = (Action::default(), ptr::null::<Action>());
    // SAFETY: the calls read and write an action. The new one keeps glibc's way back from a handler.
    unsafe {
        if !sleep::IS_SUPPORTED
            || libc::syscall(libc::SYS_rt_sigaction, SIGNAL, none, &raw mut action, 8) != 0
        {
            return false;
        }
        if action.handler != handle as Handler as usize {
            // A mask shows another copy of this code, and two that stopped each other would never go on.
            if THEIRS.load(SeqCst) != 0 || action.mask != 0 || action.flags & libc::SA_SIGINFO as usize == 0 {
                return false;
            }
            THEIRS.store(action.handler, SeqCst);
        }
        // None of the program's handlers may run on a held thread. Any other signal would wait, and then end some call.
        let is_caught = |&signal: &c_int| {
            let mut theirs = Action::default();
            libc::syscall(libc::SYS_rt_sigaction, signal, none, &raw mut theirs, 8) == 0
                && theirs.handler > libc::SIG_IGN
        };
        let mask = (1..=64).filter(is_caught).fold(0, |mask, signal| mask | 1 << (signal - 1));
        let ours = Action { handler: handle as Handler as usize, mask, ..action };
        libc::syscall(libc::SYS_rt_sigaction, SIGNAL, &raw const ours, none, 8) == 0
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: both pointers are the kernel's, a timer's signal has a value, and glibc's handler has this form.
    unsafe {
        let value = ((*info).si_code == libc::SI_TIMER).then(|| (*info).si_value().sival_ptr.addr());
        let index = value.map(|value| value.wrapping_sub(SEATS.as_ptr().addr()) / size_of::<Seat>());
        let Some(seat) = index.and_then(|index| SEATS.get(index)) else {
            return mem::transmute::<usize, Handler>(THEIRS.load(SeqCst))(signal, info, context);
        };
        let call = seat.call.each_ref().map(|word| word.load(SeqCst));
        keeping_errno(|| {
            seat.wait();
            sleep::restart(SIGNAL, call, &mut *context.cast());
        });
    }
}
