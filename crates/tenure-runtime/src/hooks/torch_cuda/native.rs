//! PyTorch's native allocator, which serves what tenure does not: private pools, which graphs and
//! `MemPool` use; streams that other libraries made; and everything while a history is recorded.

use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, Once, OnceLock};

use super::abi::*;
use super::gpu::{Gpu, lock};
use super::ledger::Change;
use super::shortage;
use super::vtable::{Methods, This};
use crate::profile;

/// The size of the segments that hold its small blocks.
const SMALL_SEGMENT: usize = 2 << 20;
/// It grows by at most this much more than a request.
const MOST_ROUNDING: usize = 40 << 20;

pub static NATIVE: OnceLock<Native> = OnceLock::new();

/// Only overrides call this, and they are installed after it is set.
#[inline]
pub fn native() -> &'static Native {
    NATIVE.wait()
}

pub struct Native {
    pub this: This,
    pub methods: Methods,
    pub functions: Functions,
    /// That of the blocks which it caches.
    pub deleter: Deleter,
    pub records_history: AtomicBool,
    /// The private pools that allocations may now go to, and a bit for each device that has one.
    scopes: Mutex<Vec<(DeviceIndex, MempoolId)>>,
    scoped_devices: AtomicU64,
    watching: Once,
}

impl Native {
    /// # Safety
    /// The methods are this allocator's own.
    pub unsafe fn new(this: This, methods: Methods, functions: Functions) -> Self {
        Self {
            this,
            methods,
            functions,
            // SAFETY: as the caller says. It needs no device.
            deleter: unsafe { (methods.raw_deleter)(this) },
            records_history: false.into(),
            scopes: Mutex::default(),
            scoped_devices: 0.into(),
            watching: Once::new(),
        }
    }

    /// Starts to follow what it does. It must have been initialised.
    pub fn watch(&self) {
        // SAFETY: it copies or takes each function, and neither has state to destroy.
        self.watching.call_once(|| unsafe {
            (self.methods.attach_trace_tracker)(self.this, &mut Tracker::new(track));
            (self.methods.attach_out_of_memory_observer)(self.this, &mut Observer::new(shortage::observe));
        });
    }

    pub fn is_ready(&self) -> bool {
        self.watching.is_completed()
    }

    /// False while the program has turned its cache off, to debug.
    pub fn is_caching(&self) -> bool {
        // SAFETY: the call only reads a flag.
        std::ptr::fn_addr_eq(unsafe { (self.methods.raw_deleter)(self.this) }, self.deleter)
    }

    /// Whether it must serve a device now. Only it knows which threads and streams a private pool is for.
    #[inline]
    pub fn must_serve(&self, gpu: &Gpu) -> bool {
        self.scoped_devices.load(SeqCst) >> gpu.index & 1 == 1 || self.records_history.load(SeqCst)
    }

    pub fn note_scope(&self, change: Change, scope: (DeviceIndex, MempoolId)) {
        let mut scopes = lock(&self.scopes);
        match (change, scopes.iter().position(|&open| open == scope)) {
            (Change::Gain, _) => scopes.push(scope),
            (Change::Loss, Some(place)) => drop(scopes.swap_remove(place)),
            (Change::Loss, None) => {}
        }
        let bit = |&(device, _): &(DeviceIndex, _)| 1u64.unbounded_shl(device as u32);
        self.scoped_devices.store(scopes.iter().map(bit).fold(0, |all, bit| all | bit), SeqCst);
    }

    /// Empties its cache for the pool's sake. False if that gave nothing back. It would wait for the
    /// device, which breaks a capture, so it is left alone while one may be under way.
    pub fn give_way(&self, gpu: &Gpu) -> bool {
        let before = gpu.books().ledger.native_reserved_bytes();
        let scopes = lock(&self.scopes);
        if before > 0 && scopes.is_empty() {
            // SAFETY: any thread may call this.
            unsafe { (self.methods.empty_cache)(self.this, MempoolId(0, 0)) };
        }
        gpu.books().ledger.native_reserved_bytes() < before
    }

    /// Before it grows for a request: trims the pool if the request may not fit beside that, and tells it
    /// what the pool leaves of the allowed bytes.
    pub fn make_room(&self, gpu: &Gpu, bytes: usize) {
        let Some(pool) = gpu.pool() else { return };
        let Ok(backend) = gpu.backend() else { return };
        let allowed = gpu.allowed_bytes();
        let unused = allowed.map_or(usize::MAX, |it| it.saturating_sub(gpu.books().ledger.reserved_bytes()));
        let room = || unused.min(backend.free_bytes().unwrap_or(0));
        if pool.stats().cached_bytes >= SMALL_SEGMENT && bytes.saturating_add(MOST_ROUNDING) > room() {
            pool.trim();
        }
        if let Some(allowed) = allowed {
            let left = allowed.saturating_sub(gpu.pool_bytes()) as f64;
            // SAFETY: the device exists, and the fraction is between 0 and 1.
            unsafe {
                (self.methods.set_memory_fraction)(self.this, left / backend.total_bytes() as f64, gpu.index)
            };
        }
    }
}

/// It calls this for all that it does, under its lock.
extern "C" fn track(_: *const c_void, entry: &TraceEntry) {
    let Some(gpu) = Gpu::get(entry.device_) else { return };
    match entry.action_ {
        TraceEntry::ALLOC => profile::tensor_allocated(gpu.place(), entry.addr_, entry.size_),
        TraceEntry::FREE_COMPLETED => profile::freeing_tensor(gpu.place(), entry.addr_),
        _ => {}
    }
    let (ledger, size) = (&mut gpu.books().ledger, entry.size_);
    match entry.action_ {
        TraceEntry::ALLOC => {
            ledger.note_allocated(Change::Gain, size);
            ledger.note_active(Change::Gain, size);
        }
        TraceEntry::FREE_REQUESTED => ledger.note_allocated(Change::Loss, size),
        TraceEntry::FREE_COMPLETED => ledger.note_active(Change::Loss, size),
        TraceEntry::SEGMENT_ALLOC => ledger.note_segment(Change::Gain, size, size == SMALL_SEGMENT),
        TraceEntry::SEGMENT_FREE => ledger.note_segment(Change::Loss, size, size == SMALL_SEGMENT),
        TraceEntry::SEGMENT_MAP => ledger.note_segment(Change::Gain, size, false),
        TraceEntry::SEGMENT_UNMAP => ledger.note_segment(Change::Loss, size, false),
        _ => {}
    }
}
