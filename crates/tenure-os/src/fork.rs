//! Holds every lock across `fork`, so that a child never inherits one from a thread that it lacks.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Arc, Weak};
use std::{io, ptr};

use once_cell::race::OnceBox;

use super::lock::{Guard, Lock};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Parent,
    Child,
}

pub trait Member: Send + Sync + 'static {
    /// Holds all of the member's locks.
    fn freeze(&self);
    /// Releases them.
    fn thaw(&self, side: Side);
}

impl<T: Send + 'static> Member for Lock<T> {
    fn freeze(&self) {
        self.hold();
    }

    fn thaw(&self, _: Side) {
        drop(self.resume());
    }
}

struct Enrolled {
    member: Weak<dyn Member>,
    frozen: Option<Arc<dyn Member>>,
}

static MEMBERS: OnceBox<Lock<Vec<Enrolled>>> = OnceBox::new();

thread_local! {
    /// Threads that race to enrol first each install the handlers. Only the outermost call acts.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// How many forks lie between the first process and this one, and one more.
static GENERATION: AtomicU32 = AtomicU32::new(1);
/// A copy of that, in a page that the kernel wipes in a child. A bare `clone` runs no handler, and is noticed by this.
static WITNESS: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::from_ref(&GENERATION).cast_mut());

#[inline]
fn witness() -> &'static AtomicU32 {
    // SAFETY: it points to a static, or to a page that is never unmapped.
    unsafe { &*WITNESS.load(Acquire) }
}

/// The process that made something which its children cannot use.
#[derive(Clone, Copy, Debug)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        members();
        Self(witness().load(Relaxed))
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == witness().load(Relaxed)
    }

    /// An error in its children.
    pub fn check(self) -> io::Result<()> {
        if self.is_current() { Ok(()) } else { Err(not_inherited()) }
    }
}

#[cold]
fn not_inherited() -> io::Error {
    io::Error::other("a forked process cannot use its parent's devices or pinned memory; spawn it instead")
}

/// Whether any lock may stay held while this thread waits for it: inside `fork`, or in a child that ran no handler.
#[inline]
pub fn may_hold_locks() -> bool {
    DEPTH.get() > 0 || witness().load(Relaxed) == 0
}

/// Calls a function in each forked child, once the locks are open.
#[cfg(unix)]
pub fn in_each_child(action: extern "C" fn()) {
    members();
    // SAFETY: the handler is a safe function.
    unsafe { libc::pthread_atfork(None, None, Some(action)) };
}

/// What runs before a fork, after it in the parent, and after it in the child.
pub type Handlers = [extern "C" fn(); 3];

/// Installs the handlers in a way of the caller's, unless they are there.
///
/// They must run after other libraries' have taken their locks, since a thread that holds one may be allocating.
pub fn install_by(register: impl FnOnce(Handlers)) {
    extern "C" fn in_parent() {
        thaw(Side::Parent);
    }
    extern "C" fn in_child() {
        witness().store(GENERATION.fetch_add(1, Relaxed) + 1, Relaxed);
        thaw(Side::Child);
    }
    static INSTALLED: OnceBox<()> = OnceBox::new();
    MEMBERS.get_or_init(|| Box::new(Lock::new(Vec::new())));
    INSTALLED.get_or_init(|| {
        gate();
        #[cfg(target_os = "linux")]
        move_witness();
        register([freeze, in_parent, in_child]);
        Box::new(())
    });
}

#[cfg(target_os = "linux")]
fn move_witness() {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel picks unused addresses, and rounds the length up to a page. It is asked directly, since `mmap` may
    // lead to a runtime that is starting.
    unsafe {
        let page = libc::syscall(libc::SYS_mmap, 0usize, 1usize, access, flags, -1, 0usize);
        let witness = ptr::with_exposed_provenance_mut::<AtomicU32>(page as usize);
        if page != -1 && libc::madvise(witness.cast(), 1, libc::MADV_WIPEONFORK) == 0 {
            witness.write(AtomicU32::new(GENERATION.load(Relaxed)));
            WITNESS.store(witness, std::sync::atomic::Ordering::Release);
        }
    }
}

/// The first call installs the handlers.
fn members() -> &'static Lock<Vec<Enrolled>> {
    #[cfg_attr(not(unix), expect(unused_variables))]
    install_by(|[before, in_parent, in_child]| {
        // SAFETY: the handlers are safe functions.
        #[cfg(unix)]
        unsafe {
            libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
        }
    });
    MEMBERS.get_or_init(|| Box::new(Lock::new(Vec::new())))
}

pub fn enrol<M: Member>(member: &Arc<M>) {
    let mut members = members().lock();
    if members.len() == members.capacity() {
        members.retain(|enrolled| enrolled.member.strong_count() > 0);
    }
    members.push(Enrolled { member: Arc::<M>::downgrade(member), frozen: None });
}

/// No fork happens while this is held. It is for short uses of a lock that is too common to enrol, and
/// no pool may be called meanwhile.
pub fn postpone() -> Guard<'static, ()> {
    members();
    gate().lock()
}

/// It is taken after every member's locks.
fn gate() -> &'static Lock<()> {
    static GATE: OnceBox<Lock<()>> = OnceBox::new();
    GATE.get_or_init(|| Box::new(Lock::new(())))
}

/// Newest first: a member may call one that is older, such as a pool under a back end, while locked.
extern "C" fn freeze() {
    if let (0, Some(members)) = (DEPTH.replace(DEPTH.get() + 1), MEMBERS.get()) {
        let mut members = members.lock();
        for enrolled in members.iter_mut().rev() {
            enrolled.frozen = enrolled.member.upgrade();
            if let Some(member) = &enrolled.frozen {
                member.freeze();
            }
        }
        gate().hold();
        members.suspend();
    }
}

fn thaw(side: Side) {
    if DEPTH.replace(DEPTH.get() - 1) == 1
        && let Some(mut members) = MEMBERS.get().and_then(Lock::resume)
    {
        drop(gate().resume());
        for member in members.iter().filter_map(|enrolled| enrolled.frozen.as_ref()) {
            member.thaw(side);
        }
        // Only now, because dropping a member may free blocks of any other.
        members.iter_mut().for_each(|enrolled| enrolled.frozen = None);
    }
}
