//! Tells AddressSanitizer which of a pool's bytes are free. Without `--cfg tenure_asan`, nothing.

#[cfg(tenure_asan)]
unsafe extern "C" {
    // SAFETY: these only mark the sanitizer's shadow of the range.
    safe fn __asan_poison_memory_region(address: usize, bytes: usize);
    safe fn __asan_unpoison_memory_region(address: usize, bytes: usize);
}

#[inline]
#[cfg_attr(not(tenure_asan), allow(unused_variables))]
pub(crate) fn set(address: usize, bytes: usize, poisoned: bool) {
    #[cfg(tenure_asan)]
    match poisoned {
        true => __asan_poison_memory_region(address, bytes),
        false => __asan_unpoison_memory_region(address, bytes),
    }
}
