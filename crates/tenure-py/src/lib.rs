//! `tenure._native`. Its types are in `python/tenure/_native.pyi`, which repeats the docstrings for editors.
#![allow(missing_debug_implementations)]

#[cfg(not(target_os = "linux"))]
compile_error!(
    "tenure's Python package needs Linux. The `tenure` command does not: `cargo install` builds it"
);

mod arguments;
mod buffer;
mod cuda;
mod errors;
mod forks;
mod hooks;
mod launch;
mod limit;
mod modules;
mod numpy;
mod pool;
mod profile;
mod recording;
mod small_arrays;
mod stats;
mod stream;
mod text;
mod transfer;

#[global_allocator]
static ALLOCATOR: tenure_os::malloc::Direct = tenure_os::malloc::Direct;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::buffer::Buffer;
    #[pymodule_export]
    use crate::cuda::{device_count, device_pool, pinned_pool};
    #[pymodule_export]
    use crate::errors::{NoDeviceError, OutOfMemoryError};
    #[pymodule_export]
    use crate::hooks::{
        dismiss_preloaded, hook_autograd, hook_malloc, hook_torch, hook_torch_cuda, note_hook,
        torch_cuda_owns, torch_cuda_segments, torch_cuda_stats,
    };
    #[pymodule_export]
    use crate::launch::launch;
    #[pymodule_export]
    use crate::limit::{guard, is_share, note_delivery, set_ram, unguard};
    #[pymodule_export]
    use crate::numpy::{hook_numpy, take_numpy_failure};
    #[pymodule_export]
    use crate::pool::{Pool, Recording, default_pool, stats};
    #[pymodule_export]
    use crate::profile::{
        end_profile, end_profile_at_exit, is_profiling, name_files, note_collection, start_profile,
    };
    #[pymodule_export]
    use crate::recording::{
        check_outputs, close, close_when_terminated, follows, has_standard_error, note_standard_error, open,
        step,
    };
    #[pymodule_export]
    use crate::stats::{FrameworkStats, Stats};
    #[pymodule_export]
    use crate::stream::Stream;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        tenure_runtime::heap::prepare_to_take_over();
        crate::forks::watch(module.py())
    }
}
