//! Listens to `malloc` and `mmap` in a process that was not started with the preloaded library, by redirecting each
//! loaded library's calls, as Memray does.
//!
//! A call can be missed: a library may have kept a pointer to `free`, or be newer than the last patch. So no block may
//! come from the pool.

use std::collections::HashSet;
use std::ffi::CString;

use tenure_os::linkage::{self, Held, Module};
use tenure_os::per_process::PerProcess;

use super::functions::Functions;

struct Patched {
    theirs: &'static Functions,
    ours: &'static Functions,
    generation: u64,
    modules: HashSet<(usize, CString)>,
}

static PATCHED: PerProcess<Patched> = PerProcess::new();

/// The functions that the linker binds calls to.
pub fn find_theirs() -> Option<Functions> {
    let modules = linkage::modules();
    let first_that_has = |name: &_| modules.iter().find_map(|module| module.hold()?.function(name));
    // SAFETY: these are what the whole process calls under those names.
    unsafe { Functions::find(first_that_has) }
}

/// `ours` pass every call on to `theirs`.
pub fn start(theirs: &'static Functions, ours: &'static Functions) {
    PATCHED.entry().get_or_insert_with(|| Patched { theirs, ours, generation: 0, modules: HashSet::new() });
    catch_up();
}

/// Patches the libraries that have been loaded since the last time.
pub fn catch_up() {
    let Some(mut lock) = PATCHED.try_lock() else { return };
    let Some(patched) = lock.as_mut() else { return };
    let generation = linkage::generation();
    if std::mem::replace(&mut patched.generation, generation) == generation {
        return;
    }
    for module in linkage::modules() {
        if patched.modules.insert((module.base, module.path.clone()))
            && let Some(held) = module.hold()
        {
            patched.patch(&module, &held);
        }
    }
}

impl Patched {
    fn patch(&self, module: &Module, held: &Held<'_>) {
        let has = |function: *const ()| module.addresses.contains(&function.addr());
        // Ours reach thread-local variables through the linker, and another allocator's `mmap` is for its `malloc`.
        let is_allocator = has(self.theirs.malloc as *const ()) && !has(self.theirs.mmap as *const ());
        if has(self.ours.malloc as *const ()) || module.base == linkage::linker_base() || is_allocator {
            return;
        }
        let functions = self.theirs.addresses().into_iter().zip(self.ours.addresses());
        for ((theirs, ours), slots) in functions.zip(held.slots(Functions::NAMES)) {
            for slot in slots {
                // SAFETY: the library is held. The slot leads to their function, or to a stub that would bind it to that.
                unsafe {
                    if slot.target() == theirs.addr()
                        || slot.is_import && module.addresses.contains(&slot.target())
                    {
                        let _ = slot.redirect(ours);
                    }
                }
            }
        }
    }
}
