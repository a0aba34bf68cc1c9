//! Between Rust's pointers and the driver's addresses.

use std::io;
use std::ptr::{self, NonNull};

use super::api::CUdeviceptr;

pub(super) fn address(pointer: NonNull<u8>) -> CUdeviceptr {
    pointer.expose_provenance().get() as CUdeviceptr
}

pub(super) fn pointer(address: CUdeviceptr) -> io::Result<NonNull<u8>> {
    NonNull::new(ptr::with_exposed_provenance_mut(address as usize)).ok_or(io::ErrorKind::OutOfMemory.into())
}
