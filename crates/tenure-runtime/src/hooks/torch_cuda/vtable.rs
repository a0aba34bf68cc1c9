//! The virtual methods of PyTorch's native allocator, and how to override some.
//!
//! The allocator stays the same object, and gets a copy of its table. Its own methods are not exported,
//! but those of the pluggable allocator are, and the two classes have one base. So a method's exported
//! name, which spells out its parameters, gives its place in both tables.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use super::abi::*;
use tenure_os::linkage;

const TORCH_CUDA: &CStr = c"libtorch_cuda.so";
const PLUGGABLE: &str = "5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator";
const NATIVE: &[u8] = b"N3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocatorE";
/// A table's methods come after an offset and the class's `type_info`.
const HEADER: usize = 2;

type Entry = *const c_void;

/// The allocator, which is a static object.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct This(&'static AtomicPtr<Entry>);

macro_rules! methods {
    ($($name:ident: $qualifier:literal $mangled:literal fn($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        #[derive(Clone, Copy)]
        pub struct Methods {
            $(pub $name: unsafe extern "C-unwind" fn(This $(, $parameter)*) $(-> $result)?,)*
        }

        impl Table {
            /// The allocator's own methods. The error names one whose place is not certain.
            pub fn methods(&self) -> Result<Methods, String> {
                // SAFETY: each name spells out the method's parameters.
                Ok(unsafe {
                    Methods { $($name: std::mem::transmute_copy(&self.entries[self.place($qualifier, $mangled)?]),)* }
                })
            }

            /// Makes the allocator use these methods, all at once.
            ///
            /// # Safety
            /// Each can stand in for the allocator's own.
            pub unsafe fn install(mut self, methods: Methods) -> Result<(), String> {
                $(
                    let place = self.place($qualifier, $mangled)?;
                    self.entries[place] = methods.$name as Entry;
                )*
                self.this.0.store(self.entries.leak().as_mut_ptr().wrapping_add(HEADER), SeqCst);
                Ok(())
            }
        }
    };
}

// A class that is passed by value, such as a `std::function`, arrives as a pointer to the caller's copy.
methods! {
    init: "" "4initEi" fn(c_int);
    allocate: "" "8allocateEm" fn(usize) -> DataPtr;
    raw_alloc: "" "9raw_allocEm" fn(usize) -> *mut c_void;
    raw_alloc_with_stream: "" "21raw_alloc_with_streamEmP11CUstream_st" fn(usize, Handle) -> *mut c_void;
    raw_delete: "" "10raw_deleteEPv" fn(*mut c_void);
    raw_deleter: "K" "11raw_deleterEv" fn() -> Deleter;
    record_stream: "" "12recordStreamERKN3c107DataPtrENS3_4cuda10CUDAStreamE" fn(&DataPtr, CUDAStream);
    empty_cache: "" "10emptyCacheESt4pairIyyE" fn(MempoolId);
    cache_info: "" "9cacheInfoEaPm" fn(DeviceIndex, *mut usize);
    get_memory_fraction: "" "17getMemoryFractionEa" fn(DeviceIndex) -> f64;
    set_memory_fraction: "" "17setMemoryFractionEda" fn(f64, DeviceIndex);
    reset_peak_stats: "" "14resetPeakStatsEa" fn(DeviceIndex);
    reset_accumulated_stats: "" "21resetAccumulatedStatsEa" fn(DeviceIndex);
    begin_allocate_to_pool: "" "19beginAllocateToPoolEaSt4pairIyyESt8functionIFbP11CUstream_stEE"
        fn(DeviceIndex, MempoolId, *mut c_void);
    end_allocate_to_pool: "" "17endAllocateToPoolEaSt4pairIyyE" fn(DeviceIndex, MempoolId);
    set_checkpoint_pool_state: ""
        "22setCheckpointPoolStateEaSt10shared_ptrIN3c104cuda20CUDACachingAllocator14AllocatorStateEE"
        fn(DeviceIndex, *mut c_void) -> CheckpointDelta;
    record_history: ""
        "13recordHistoryEbPFSt10shared_ptrIN3c1015GatheredContextEEvEmNS4_22CachingDeviceAllocator13RecordContextEb\
         RKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaISH_EE"
        fn(bool, *const c_void, usize, c_int, bool, *const c_void);
    attach_out_of_memory_observer: "" "25attachOutOfMemoryObserverESt8functionIFvlmmmEE" fn(&mut Observer);
    attach_trace_tracker: ""
        "27attachAllocatorTraceTrackerESt8functionIFvRKN3c1022CachingDeviceAllocator10TraceEntryEEE"
        fn(&mut Tracker);
    get_base_allocation: "" "17getBaseAllocationEPvPm" fn(*mut c_void, *mut usize) -> *mut c_void;
    enable_peer_access: "" "16enablePeerAccessEaa" fn(DeviceIndex, DeviceIndex);
    memcpy_async: "" "11memcpyAsyncEPviPKvimP11CUstream_stb"
        fn(*mut c_void, c_int, *const c_void, c_int, usize, Handle, bool) -> c_int;
}

pub struct Table {
    pub this: This,
    /// A copy of the allocator's table.
    entries: Vec<Entry>,
    pluggable: &'static [Entry],
}

impl Table {
    /// An error unless the native allocator is the one in use.
    pub fn find() -> Result<Self, String> {
        let name = CString::new(format!("_ZTVN{PLUGGABLE}E")).unwrap_or_default();
        // SAFETY: one symbol is a table of the size that the linker gives, and the other an atomic pointer
        // to an allocator, which starts with a pointer into its own table. A `type_info` has its name second.
        unsafe {
            let pluggable: *const Entry = linkage::import(TORCH_CUDA, &name)?;
            let count = linkage::size_of_symbol(pluggable.addr()) / size_of::<Entry>();
            let current: &AtomicPtr<AtomicPtr<Entry>> =
                linkage::import(C10_CUDA, c"_ZN3c104cuda20CUDACachingAllocator9allocatorE")?;
            let this = This(current.load(SeqCst).as_ref().ok_or("it has no allocator")?);
            let start = this.0.load(SeqCst).sub(HEADER);
            let class = CStr::from_ptr(start.add(1).read().cast::<*const c_char>().add(1).read());
            if !class.to_bytes().ends_with(NATIVE) {
                return Err("it was told to use another allocator than the native one".into());
            }
            let [entries, pluggable] =
                [start, pluggable].map(|table| std::slice::from_raw_parts(table, count));
            Ok(Self { this, entries: entries.to_vec(), pluggable })
        }
    }

    fn place(&self, qualifier: &str, mangled: &str) -> Result<usize, String> {
        let name = CString::new(format!("_ZN{qualifier}{PLUGGABLE}{mangled}")).unwrap_or_default();
        // SAFETY: the address is only compared.
        let method: Entry = unsafe { linkage::import(TORCH_CUDA, &name) }?;
        // A linker may fold methods that have the same code.
        match (0..self.pluggable.len()).filter(|&at| self.pluggable[at] == method).collect::<Vec<_>>()[..] {
            [place] => Ok(place),
            _ => Err(format!("the place of {name:?} is not certain")),
        }
    }
}
