//! A program in native code: its stacks, and what it can do about a shortage.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use tenure_os::fork;
use tenure_os::linkage::{self, Module};
use tenure_os::lock::Lock;
use tenure_profile::{Frame, FrameId, FrameKind, Process, StackId, symbols};
use tenure_runtime::profile::{Journal, Language, Names, StackReader};
use tenure_runtime::{heap, pressure};

/// Only the innermost frames of a deeper stack are read.
const MOST_FRAMES: usize = 96;

thread_local! {
    /// The thread's return addresses from the innermost out, and how many there are. The unwinder takes locks, so it
    /// runs before the recorder's is taken.
    static UNWOUND: RefCell<([usize; MOST_FRAMES], usize)> = const { RefCell::new(([0; MOST_FRAMES], 0)) };
}

/// The loaded modules, and when and where they were listed.
struct Modules {
    all: Vec<Module>,
    generation: u64,
    process: fork::Process,
}

static MODULES: LazyLock<Arc<Lock<Modules>>> = LazyLock::new(|| {
    let modules =
        Arc::new(Lock::new(Modules { all: Vec::new(), generation: 0, process: fork::Process::current() }));
    fork::enrol(&modules);
    modules
});

/// Must come before the pool is made. The list's lock is taken under the pool's, so `fork` must take it later too.
pub fn prepare() {
    LazyLock::force(&MODULES);
}

pub struct Native;

impl pressure::Program for Native {
    fn interrupt(&self) {
        heap::interrupt();
    }
}

impl Language for Native {
    fn reader(&self) -> Box<dyn StackReader> {
        Box::new(Reader::default())
    }

    fn prepare_to_read(&self) {
        UNWOUND.with_borrow_mut(|(addresses, depth)| {
            *depth = 0;
            // SAFETY: on Linux the unwinder needs no lock of ours. The crate's would be left held by a `fork`.
            unsafe {
                backtrace::trace_unsynchronized(|frame| {
                    addresses[*depth] = frame.ip().addr();
                    *depth += usize::from(!frame.ip().is_null());
                    *depth < MOST_FRAMES
                });
            }
        });
        // A forked child may have inherited the lock on the linker's list, so it asks only if it must.
        let (listed_at, must_ask) = UNWOUND.with_borrow(|(addresses, depth)| {
            let Modules { all, generation, process } = &*MODULES.lock();
            let is_known = |address: &usize| all.iter().any(|module| module.addresses.contains(address));
            (*generation, process.is_current() || !addresses[..*depth].iter().all(is_known))
        });
        if let Some(generation) = must_ask.then(linkage::generation).filter(|&now| now != listed_at) {
            let all = linkage::modules();
            *MODULES.lock() = Modules { all, generation, process: fork::Process::current() };
        }
    }

    fn complete(&self, process: &mut Process) {
        symbols::resolve(&mut process.stacks);
    }
}

#[derive(Default)]
struct Reader {
    /// The frame of each return address, or `None` for one in this library. They hold for one generation of modules.
    frames: HashMap<usize, Option<FrameId>>,
    generation: u64,
}

impl StackReader for Reader {
    fn own(&mut self, names: &mut Names, journal: &mut Journal, base: StackId, _: usize) -> Option<StackId> {
        let Modules { all: modules, generation, .. } = &*MODULES.lock();
        if std::mem::replace(&mut self.generation, *generation) != *generation {
            self.frames.clear();
        }
        UNWOUND.with_borrow(|(addresses, depth)| {
            Some(addresses[..*depth].iter().rev().fold(base, |stack, &address| {
                let known = self.frames.entry(address);
                let frame =
                    *known.or_insert_with(|| Some(names.frame(journal, describe(modules, address)?, 0)));
                frame.map_or(stack, |frame| names.stack(journal, stack, frame))
            }))
        })
    }
}

fn describe(modules: &[Module], address: usize) -> Option<Frame> {
    // A return address lies just past its call.
    let Some(module) = modules.iter().find(|module| module.addresses.contains(&(address - 1))) else {
        return Some(Frame::marker(FrameKind::Label, "generated code"));
    };
    if module.addresses.contains(&(describe as *const ()).addr()) {
        return None;
    }
    let path = if module.path.is_empty() {
        OsStr::new("/proc/self/exe")
    } else {
        OsStr::from_bytes(module.path.to_bytes())
    };
    let path = Path::new(path).canonicalize().unwrap_or_else(|_| path.into());
    Some(Frame {
        file: Frame::clip(&path.to_string_lossy()),
        detail: symbols::stamp(&path),
        ..Frame::marker(FrameKind::Address, &format!("{:x}", address - 1 - module.base))
    })
}
