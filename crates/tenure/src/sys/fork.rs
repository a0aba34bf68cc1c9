//! Holds every lock across `fork`, so that a child never inherits one from a thread that it lacks.
#![cfg_attr(not(unix), allow(dead_code, reason = "only Unix forks"))]

use std::cell::Cell;
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;

use super::lock::{Guard, Lock};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Parent,
    Child,
}

pub(crate) trait Member: Send + Sync + 'static {
    /// Holds all of the member's locks.
    fn freeze(&self);
    /// Releases them.
    fn thaw(&self, side: Side);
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

/// How many forks lie between the first process and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// The process that made something which its children cannot use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Process(u32);

impl Process {
    pub fn current() -> Self {
        members();
        Self(GENERATION.load(Relaxed))
    }

    /// An error in its children.
    pub fn check(self) -> io::Result<()> {
        if self.0 == GENERATION.load(Relaxed) { Ok(()) } else { Err(not_inherited()) }
    }
}

#[cold]
fn not_inherited() -> io::Error {
    io::Error::other("a forked process cannot use its parent's devices or pinned memory; spawn it instead")
}

/// The first call installs the handlers.
fn members() -> &'static Lock<Vec<Enrolled>> {
    let members = MEMBERS.get_or_init(|| Box::new(Lock::new(Vec::new())));
    static INSTALLED: OnceBox<()> = OnceBox::new();
    INSTALLED.get_or_init(|| {
        gate();
        install_handlers();
        Box::new(())
    });
    members
}

pub(crate) fn enrol<M: Member>(member: &Arc<M>) {
    let mut members = members().lock();
    if members.len() == members.capacity() {
        members.retain(|enrolled| enrolled.member.strong_count() > 0);
    }
    members.push(Enrolled { member: Arc::<M>::downgrade(member), frozen: None });
}

/// No fork happens while this is held. It is for short uses of a lock that is too common to enrol, and
/// no pool may be called meanwhile.
pub(crate) fn postpone() -> Guard<'static, ()> {
    members();
    gate().lock()
}

/// It is taken after every member's locks.
fn gate() -> &'static Lock<()> {
    static GATE: OnceBox<Lock<()>> = OnceBox::new();
    GATE.get_or_init(|| Box::new(Lock::new(())))
}

#[cfg(unix)]
fn install_handlers() {
    extern "C" fn in_parent() {
        thaw(Side::Parent);
    }
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
        thaw(Side::Child);
    }
    // SAFETY: the handlers are safe functions.
    unsafe { libc::pthread_atfork(Some(freeze), Some(in_parent), Some(in_child)) };
}

#[cfg(not(unix))]
fn install_handlers() {}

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
