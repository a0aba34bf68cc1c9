//! PyTorch's CPU allocator gets its memory from `c10::alloc_cpu` and `c10::free_cpu`. Redirecting
//! those calls leaves the allocator itself in place, and with it the profiler's memory figures.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use tenure_os::linkage;

use super::framework::{self, TORCH};
use super::throw;

const LIBRARY: &CStr = c"libc10.so";
const ALLOCATE: &CStr = c"_ZN3c109alloc_cpuEm";
const FREE: &CStr = c"_ZN3c108free_cpuEPv";

type Free = unsafe extern "C" fn(*mut c_void);

static THEIR_FREE: OnceLock<Free> = OnceLock::new();

extern "C-unwind" fn allocate(bytes: usize) -> *mut c_void {
    if bytes == 0 {
        return std::ptr::null_mut();
    }
    TORCH.allocate(bytes, |request| request).unwrap_or_else(|error| {
        // Libraries that retry with a smaller batch look for these first words.
        throw::runtime_error(format!(
            "DefaultCPUAllocator: can't allocate memory: you tried to allocate {bytes} bytes. tenure: {error}"
        ))
    })
}

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: PyTorch gives up the block, and it goes to the allocator that made it.
    unsafe {
        if !framework::free(block) {
            THEIR_FREE.wait()(block);
        }
    }
}

/// PyTorch must be imported.
pub fn hook() -> Result<(), String> {
    let [allocates, frees] = linkage::slots(LIBRARY, [ALLOCATE, FREE]);
    let has_its_own = |slots: &[linkage::Slot]| slots.iter().any(|slot| slot.library.ends_with("libc10.so"));
    let Some(their_free) =
        linkage::lookup(LIBRARY, FREE).filter(|_| has_its_own(&allocates) && has_its_own(&frees))
    else {
        return Err("its allocator does not call c10::alloc_cpu through the dynamic linker".into());
    };
    throw::prepare()?;
    // SAFETY: the symbols' names spell out their signatures, and Python never unloads PyTorch.
    // Every free is redirected first, so no block of ours can reach theirs.
    unsafe {
        THEIR_FREE.get_or_init(|| std::mem::transmute::<*mut c_void, Free>(their_free.as_ptr()));
        frees
            .iter()
            .try_for_each(|slot| slot.redirect(free as *const ()))
            .map_err(|error| error.to_string())?;
        allocates
            .iter()
            .try_for_each(|slot| slot.redirect(allocate as *const ()))
            .map_err(|error| error.to_string())?;
    }
    Ok(())
}
