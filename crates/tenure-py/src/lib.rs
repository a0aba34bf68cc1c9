//! `tenure._native`. Its types are in `python/tenure/_native.pyi`, which repeats the docstrings for editors.
#![allow(missing_debug_implementations)]

#[cfg(not(target_os = "linux"))]
compile_error!(
    "tenure's Python package needs Linux. The `tenure` command does not: `cargo install` builds it"
);

mod arguments;
mod buffer;
mod closing;
mod cuda;
mod errors;
mod forks;
mod hooks;
mod limit;
mod modules;
mod per_process;
mod pool;
mod profile;
mod redirection;
mod standard_error;
mod stats;
mod storage;
mod system;
mod termination;
mod trace_file;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::buffer::Buffer;
    #[pymodule_export]
    use crate::closing::{check_outputs, close, close_when_terminated, open, step};
    #[pymodule_export]
    use crate::cuda::{Stream, device_count, device_pool, pinned_pool};
    #[pymodule_export]
    use crate::errors::{NoDeviceError, OutOfMemoryError};
    #[pymodule_export]
    use crate::hooks::{
        note_hook,
        numpy::hook_numpy,
        numpy::take_numpy_failure,
        torch::hook_torch,
        torch_cuda::{hook_torch_cuda, torch_cuda_owns, torch_cuda_segments, torch_cuda_stats},
        trim_malloc,
    };
    #[pymodule_export]
    use crate::hooks::{small_arrays::take_all_arrays, torch_autograd::hook_autograd};
    #[pymodule_export]
    use crate::limit::{guard, unguard};
    #[pymodule_export]
    use crate::pool::{Pool, Recording, default_pool};
    #[pymodule_export]
    use crate::profile::{end_profile, end_profile_at_exit, has_recorded_since, is_profiling, start_profile};
    #[pymodule_export]
    use crate::redirection::{has_standard_error, note_standard_error};
    #[pymodule_export]
    use crate::stats::{FrameworkStats, Stats, stats};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        crate::forks::watch(module.py())
    }
}
