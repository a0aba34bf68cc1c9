//! The host back end, by the kernel's own figures. Each test has a process to itself.
//!
//! AddressSanitizer's shadow memory would be counted too, so those that count do not run under it.

mod addresses;
mod forks;
mod memory;
mod moves;
mod process;
mod spilling;

#[cfg(feature = "cuda")]
pub use process::fork;

#[test]
#[cfg(tenure_asan)]
fn the_sanitizer_sees_which_bytes_are_free() {
    unsafe extern "C" {
        safe fn __asan_address_is_poisoned(address: *const u8) -> i32;
    }
    let pool = crate::support::host_pool();
    for size in [8, 8 << 10, 4 << 20] {
        let buffer = pool.allocate(size).unwrap();
        let address = buffer.address().as_ptr();
        assert_eq!(__asan_address_is_poisoned(address), 0);
        drop(buffer);
        assert_eq!(__asan_address_is_poisoned(address), 1);
    }
}
