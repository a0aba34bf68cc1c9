//! PyTorch's CUDA tensors. tenure wraps the native allocator: it serves ordinary tensors from each
//! device's pool, and leaves private pools and every other call to PyTorch.
//!
//! `python/tenure/_hooks/torch_cuda.py` puts the figures from here into PyTorch's own reports.

mod abi;
mod blocks;
mod gpu;
mod ledger;
mod misses;
mod native;
mod overrides;
mod shortage;
mod vtable;

use std::collections::HashMap;
use std::ptr;

use tenure::Pool;

use super::{throw, torch_error};
use gpu::Gpu;
pub use ledger::Figures;
use native::{NATIVE, Native};
use vtable::Table;

/// Those that PyTorch has used.
pub fn pools() -> impl Iterator<Item = &'static Pool> {
    Gpu::all().map(|(_, pool)| pool)
}

/// PyTorch must be a version whose types `abi` describes, and must not have used CUDA yet. After an error
/// it works as before.
pub fn hook() -> Result<(), String> {
    throw::prepare()?;
    torch_error::prepare()?;
    let (table, functions) = (Table::find()?, abi::Functions::find()?);
    let own = table.methods()?;
    misses::watch()?;
    // SAFETY: the methods are the allocator's own, and the overrides pass on what they do not handle.
    unsafe {
        NATIVE.set(Native::new(table.this, own, functions)).or(Err("it is already hooked"))?;
        table.install(overrides::of(own))
    }
}

/// The figures that replace PyTorch's, and the counts to add to its own.
pub fn stats(device: i8) -> (Figures, HashMap<&'static str, u64>) {
    let read = |gpu: &Gpu| {
        let ledger = &gpu.books().ledger;
        (ledger.figures(), ledger.counts(gpu.pool_stats()))
    };
    Gpu::get(device).filter(|_| NATIVE.get().is_some_and(Native::is_ready)).map(read).unwrap_or_default()
}

/// A device, a range of reserved addresses, and the address and requested size of each live block there.
pub type Segment = (i8, usize, usize, Vec<(usize, usize)>);

pub fn segments() -> Vec<Segment> {
    let of_gpu = |(gpu, pool): (&Gpu, &Pool)| {
        let index = gpu.index;
        pool.segments()
            .unwrap_or_default()
            .into_iter()
            .map(move |it| (index, it.addresses.start, it.addresses.end, it.blocks))
    };
    Gpu::all().flat_map(of_gpu).collect()
}

/// Whether a block of tenure's starts at this address.
pub fn owns(address: usize) -> bool {
    Gpu::owning(ptr::without_provenance_mut(address)).is_some()
}
