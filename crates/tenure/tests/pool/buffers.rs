//! Unique and shared handles.

use std::io::Write;
use std::ptr::NonNull;
use std::sync::Arc;

use tenure::backend::Simulated;
use tenure::{Buffer, Error, Place, Pool, SharedBuffer};

use crate::support::{KIB, MIB, host_pool};

#[test]
fn recycled_bytes_cannot_be_read_until_they_are_written() {
    let pool = host_pool();
    pool.allocate(12).unwrap().fill(0xffu8).unwrap();
    let mut buffer = pool.allocate(12).unwrap();
    assert!(matches!(buffer.as_slice::<u8>(), Err(Error::Uninitialised)));
    assert!(matches!(buffer.as_mut_slice::<u8>(), Err(Error::Uninitialised)));
    assert!(matches!(buffer.copy_from_slice(&[1u32, 2]), Err(Error::Mismatch(_))));
    let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        drop(buffer.fill_with(|index| [1u32][index]))
    }));
    assert!(panicked.is_err() && !buffer.is_initialised());
    let shared = buffer.into_shared();
    assert!(matches!(shared.as_slice::<u8>(), Err(Error::Uninitialised)));
    let mut buffer = shared.into_unique().unwrap();
    buffer.zero().unwrap();
    assert_eq!(buffer.as_slice::<u32>().unwrap(), [0; 3]);
    assert_eq!(buffer.fill_with(|index| index as f32).unwrap(), [0.0, 1.0, 2.0]);
}

#[test]
fn views_need_whole_aligned_values_on_the_host() {
    let shared = host_pool().copy_of(&[1u32, 2, 3]).unwrap().into_shared();
    assert_eq!(shared.slice(4..).unwrap().slice(..=3).unwrap().as_slice::<u32>().unwrap(), [2]);
    assert!(matches!(shared.as_slice::<u64>(), Err(Error::Mismatch(_))));
    assert!(matches!(shared.as_slice::<()>(), Err(Error::Mismatch(_))));
    assert!(matches!(shared.slice(1..5).unwrap().as_slice::<u32>(), Err(Error::Mismatch(_))));
    assert!(
        shared.slice(..13).is_err() && shared.slice(13..).is_err() && shared.slice(..=usize::MAX).is_err()
    );
    assert!(shared.slice(3..3).unwrap().as_slice::<u64>().unwrap().is_empty());

    let mut on_device =
        Pool::builder(Simulated::new(2 * MIB).with_number(3)).build().unwrap().zeroed::<u8>(8).unwrap();
    assert!(matches!(on_device.as_slice::<u8>(), Err(Error::NotOnHost(Place::Device(3)))));
    assert!(matches!(on_device.fill(1u8), Err(Error::NotOnHost(_))));
}

#[test]
fn memory_returns_with_the_last_share() {
    let pool = host_pool();
    let buffer = pool.zeroed::<u8>(1000).unwrap();
    let address = buffer.address();
    assert_eq!((buffer.size(), buffer.allocated_size()), (1000, 1024));
    let whole = buffer.into_shared();
    let part = whole.slice(10..20).unwrap();
    assert_eq!(
        (part.address().addr().get(), part.size(), part.allocated_size()),
        (address.addr().get() + 10, 10, 1024)
    );
    drop(whole.into_unique().unwrap_err());
    let part = part.into_unique().unwrap_err();
    assert_eq!(pool.stats().live_bytes, 1000);
    drop(part);
    assert_eq!(pool.stats().live_bytes, 0);
}

#[test]
fn a_bare_address_cannot_free_a_buffer() {
    let pool = host_pool();
    for size in [8, 8 * KIB, 8 * MIB] {
        let buffer = pool.allocate(size).unwrap();
        assert!(unsafe { pool.free_raw(buffer.address().as_ptr()) }.is_err());
        assert!(unsafe { pool.reallocate_raw(buffer.address().as_ptr(), 2 * size) }.is_err());
        assert_eq!(pool.stats().live_bytes, size);
    }
}

#[test]
fn a_buffer_grows_in_place_while_there_is_room() {
    let pool = host_pool();
    pool.allocate(4 * MIB).unwrap().fill(0xffu8).unwrap();
    let mut buffer = pool.copy_of(&[7u8; 200 * KIB]).unwrap();
    let address = buffer.address();
    assert!(buffer.resize_in_place(100) && buffer.allocated_size() < 200 * KIB);
    assert!(buffer.resize_in_place(9 * MIB));
    let (kept, added) = buffer.as_slice::<u8>().unwrap().split_at(100);
    assert!(kept == [7; 100] && added.iter().all(|&byte| byte == 0));
    let _in_the_way = pool.allocate(3 * MIB).unwrap();
    assert!(!buffer.resize_in_place(10 * MIB) && !buffer.resize_in_place(usize::MAX));
    assert_eq!((buffer.address(), buffer.size(), pool.stats().live_bytes), (address, 9 * MIB, 12 * MIB));
}

#[test]
fn owners_are_adopted_without_a_copy() {
    let values = vec![1.0f32, 2.0];
    let address = values.as_ptr().addr();
    let mut buffer = Buffer::adopt(values);
    buffer.as_mut_slice::<f32>().unwrap()[0] = 3.0;
    assert_eq!(
        (buffer.address().addr().get(), buffer.as_slice::<f32>().unwrap()),
        (address, &[3.0, 2.0][..])
    );
    assert!(!buffer.resize_in_place(4));
    // An array lies inside its owner, so it must not move once adopted.
    assert_eq!(vec![Buffer::adopt([4u16; 3])][0].as_slice::<u16>().unwrap(), [4; 3]);

    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"weights").unwrap();
    let map = unsafe { memmap2::Mmap::map(&file) }.unwrap();
    let address = map.as_ptr().addr();
    let mapped = SharedBuffer::adopt(map).into_unique().expect_err("it is read-only");
    assert_eq!((mapped.address().addr().get(), mapped.as_slice::<u8>().unwrap()), (address, &b"weights"[..]));
}

#[test]
fn a_foreign_owner_drops_with_its_buffer() {
    let owner = Arc::new(());
    let buffer = unsafe { Buffer::from_raw_parts(NonNull::dangling(), 64, Place::Device(1), owner.clone()) };
    let part = buffer.into_shared().slice(8..).unwrap();
    assert_eq!((part.place(), Arc::strong_count(&owner)), (Place::Device(1), 2));
    drop(part);
    assert_eq!(Arc::strong_count(&owner), 1);
}

#[test]
#[cfg(all(feature = "half", feature = "ndarray"))]
fn half_precision_arrays() {
    use tenure::half::f16;
    let mut buffer = host_pool().zeroed::<f16>(6).unwrap();
    buffer.as_array_mut((2, 3)).unwrap()[[1, 0]] = f16::ONE;
    assert!(buffer.as_array::<f16, _>((2, 4)).is_err());
    assert_eq!(buffer.into_shared().as_array::<f16, _>(6).unwrap()[3], f16::ONE);
}
