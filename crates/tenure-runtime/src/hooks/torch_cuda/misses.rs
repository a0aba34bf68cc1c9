//! Tells when the native allocator has no cached block for a request, and so is about to grow.
//!
//! It then asks a registry for callbacks that could free some memory. That call goes through the dynamic
//! linker, so it can be redirected.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use super::abi::C10_CUDA;
use super::gpu::Gpu;
use super::native::native;
use tenure_os::linkage;

/// `c10::FreeCudaMemoryCallbacksRegistry`
const REGISTRY: &CStr = c"_ZN3c1031FreeCudaMemoryCallbacksRegistryB5cxx11Ev";

static THEIRS: OnceLock<unsafe extern "C-unwind" fn() -> *mut c_void> = OnceLock::new();

thread_local! {
    static REQUEST: Cell<Option<(&'static Gpu, usize)>> = const { Cell::new(None) };
}

/// The request that this thread has passed to the native allocator.
pub struct Request(());

impl Request {
    pub fn new(gpu: &'static Gpu, bytes: usize) -> Self {
        REQUEST.set(Some((gpu, bytes)));
        Self(())
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        REQUEST.set(None);
    }
}

/// It is called under the native allocator's lock, which a thread may take again.
unsafe extern "C-unwind" fn registry() -> *mut c_void {
    if let Some((gpu, bytes)) = REQUEST.take() {
        native().make_room(gpu, bytes);
    }
    // SAFETY: the call was meant for it.
    unsafe { THEIRS.wait()() }
}

pub fn watch() -> Result<(), String> {
    let [slots] = linkage::slots(C10_CUDA, [REGISTRY]);
    let own = slots.iter().find(|slot| slot.library.as_bytes().ends_with(C10_CUDA.to_bytes()));
    let own = own.ok_or("its allocator does not ask for its callbacks through the dynamic linker")?;
    // SAFETY: the function takes nothing and returns a pointer, and Python never unloads PyTorch.
    unsafe {
        let theirs = linkage::import(C10_CUDA, REGISTRY)?;
        THEIRS.get_or_init(|| theirs);
        own.redirect(registry as *const ()).map_err(|error| error.to_string())
    }
}
