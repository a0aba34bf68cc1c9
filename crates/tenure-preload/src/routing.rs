//! Which functions get a call.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tenure_os::linkage;
use tenure_runtime::heap::{Functions, Link};

/// A runtime's functions, once one has started.
pub static CURRENT: Link = Link::empty();
static NEXT: Link = Link::empty();

/// Callers whose requests no runtime may see.
///
/// The dynamic linker allocates in the midst of changing the tables of thread-local variables, which a runtime uses. The
/// unwinder allocates under a lock that reading a stack takes.
static LINKER: Span = Span::empty();
static UNWINDER: Span = Span::empty();
/// The `mmap` of the process's own `malloc` is made under its locks, and its blocks are counted already.
static ALLOCATOR: Span = Span::empty();

struct Span([AtomicUsize; 2]);

impl Span {
    const fn empty() -> Self {
        Self([const { AtomicUsize::new(0) }; 2])
    }

    fn set(&self, addresses: &Range<usize>) {
        self.0[0].store(addresses.start, Relaxed);
        self.0[1].store(addresses.len(), Relaxed);
    }

    #[inline(always)]
    fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.0[0].load(Relaxed)) < self.0[1].load(Relaxed)
    }
}

/// The functions that would have been called without this library. `None` while this thread is looking for them: an old
/// `dlsym` allocates, and can do without.
#[inline(always)]
pub fn next() -> Option<&'static Functions> {
    NEXT.get().or_else(find_next)
}

#[cold]
fn find_next() -> Option<&'static Functions> {
    static SEEKER: AtomicUsize = AtomicUsize::new(0);
    static FOUND: OnceLock<Option<Functions>> = OnceLock::new();
    // SAFETY: the call only reads a register.
    let this_thread = unsafe { libc::pthread_self() } as usize;
    if SEEKER.load(Relaxed) == this_thread {
        return None;
    }
    let found = FOUND.get_or_init(|| {
        SEEKER.store(this_thread, Relaxed);
        // SAFETY: these are the next functions of those names.
        let found =
            unsafe { Functions::find(|name| NonNull::new(libc::dlsym(libc::RTLD_NEXT, name.as_ptr()))) };
        SEEKER.store(0, Relaxed);
        found
    });
    found.as_ref().inspect(|functions| NEXT.set(functions))
}

/// Must come before any runtime starts. Returns whether the program's `malloc` calls reach this library.
pub fn find_exempt_callers(next: &Functions) -> bool {
    let modules = linkage::modules();
    let module_of =
        |function: *const c_void| modules.iter().find(|it| it.addresses.contains(&function.addr()));
    modules.iter().filter(|it| it.base == linkage::linker_base()).for_each(|it| LINKER.set(&it.addresses));
    linkage::global(c"_Unwind_Find_FDE")
        .and_then(|it| module_of(it.as_ptr()))
        .inspect(|it| UNWINDER.set(&it.addresses));
    // The program's own function comes before a preloaded one.
    let own = modules.first().and_then(|program| program.hold()?.function(c"malloc"));
    let allocator = own.map_or(next.malloc as *const c_void, |own| own.as_ptr());
    module_of(allocator).inspect(|it| ALLOCATOR.set(&it.addresses));
    own.is_none()
}

#[inline(always)]
pub fn may_see_malloc(caller: usize) -> bool {
    !LINKER.contains(caller) && !UNWINDER.contains(caller)
}

#[inline(always)]
pub fn may_see_mmap(caller: usize) -> bool {
    !ALLOCATOR.contains(caller)
}
