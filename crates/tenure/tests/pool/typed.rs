//! Buffers that are used as slices.

use tenure::backend::{Heap, Simulated};
use tenure::{Buffer, Error, GrowableBuffer, HostBuffer, Pool, PoolBuilder};
use tenure_formats::trace::Trace;

use crate::support::{GIB, KIB, MIB, host_pool, out_of_memory};

#[test]
fn a_host_buffer_has_its_values_whatever_the_memory_held() {
    let pool = host_pool();
    for len in [0, 1, 1000, MIB] {
        drop(HostBuffer::from_fn(&pool, len, |_| u64::MAX).unwrap());
        let mut zeros = HostBuffer::<u64>::zeroed(&pool, len).unwrap();
        assert_eq!(*zeros, vec![0; len]);
        zeros.iter_mut().zip(0..).for_each(|(value, index)| *value = index);
        let copy = HostBuffer::from_slice(&pool, &zeros).unwrap();
        assert!(copy.iter().copied().eq(0..len as u64));
        assert_eq!(copy.into_buffer().into_shared().as_slice::<u64>().unwrap(), &*zeros);
    }
    assert_eq!(HostBuffer::<()>::zeroed(&pool, 7).unwrap().len(), 7);
    assert_eq!(pool.stats().live_blocks, 0);
}

#[test]
fn uninitialised_values_are_not_zeroed_first() {
    let pool = host_pool();
    let address = HostBuffer::from_fn(&pool, 1000, |_| 7u8).unwrap().as_ptr();
    let mut slots = HostBuffer::<u8>::uninit(&pool, 1000).unwrap();
    assert_eq!(slots.as_ptr().cast(), address);
    // This thread wrote every byte a moment ago.
    slots[0].write(1);
    assert_eq!(unsafe { slots.assume_init() }[..2], [1, 7]);
}

#[test]
fn a_buffer_becomes_typed_only_if_it_can_be_read_so() {
    let (pool, device) = (host_pool(), Pool::builder(Simulated::new(GIB)).build().unwrap());
    assert_eq!(*HostBuffer::<u8>::try_from(Buffer::adopt(vec![0x0101u16])).unwrap(), [1, 1]);
    assert!(matches!(HostBuffer::<u8>::try_from(pool.allocate(4).unwrap()), Err(Error::Uninitialised)));
    assert!(matches!(HostBuffer::<u32>::try_from(pool.zeroed::<u8>(6).unwrap()), Err(Error::Mismatch(_))));
    assert!(matches!(HostBuffer::<u8>::uninit(&device, 4), Err(Error::NotOnHost(_))));
    assert!(matches!(GrowableBuffer::<u8>::new(&device, 4), Err(Error::NotOnHost(_))));
    assert!(matches!(HostBuffer::<u64>::zeroed(&pool, usize::MAX), Err(Error::TooLarge)));
    assert!(matches!(GrowableBuffer::<u64>::new(&pool, usize::MAX), Err(Error::TooLarge)));
}

#[test]
fn growable_buffers_match_vectors_and_never_move() {
    for builder in [PoolBuilder::default(), Pool::builder(Heap::new())] {
        let (pool, mut random) = (builder.build().unwrap(), fastrand::Rng::with_seed(1));
        let mut pairs = [(); 3].map(|()| (GrowableBuffer::<u32>::new(&pool, MIB).unwrap(), Vec::new()));
        let starts = pairs.each_ref().map(|(buffer, _)| buffer.as_ptr());
        for step in 0..600 {
            let (buffer, vector) = &mut pairs[step % 3];
            let (len, value) = (random.usize(..MIB + MIB / 8), random.u32(..));
            match random.u8(..4) {
                0 => buffer.resize(len, value).map(|()| vector.resize(len, value)).unwrap_or(()),
                1 => {
                    let values = vec![value; len / 8];
                    let fits = vector.len() + values.len() <= MIB;
                    assert_eq!(buffer.extend_from_slice(&values).is_ok(), fits);
                    vector.extend(values.iter().filter(|_| fits));
                }
                2 => (buffer.truncate(len), vector.truncate(len)).0,
                _ => buffer.shrink_to_fit(),
            }
            assert!(**buffer == **vector && buffer.as_ptr() == starts[step % 3]);
            drop(HostBuffer::from_fn(&pool, random.usize(..64 * KIB), |_| u32::MAX).unwrap());
        }
        drop(pairs);
        pool.trim();
        let stats = pool.stats();
        assert_eq!((stats.live_bytes, stats.live_blocks, stats.reserved_bytes), (0, 0, 0));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_growable_buffer_takes_what_it_uses_and_survives_a_refusal() {
    let pool = PoolBuilder::default().limit(32 * MIB).build().unwrap();
    let mut caches: Vec<_> = (0..200).map(|_| GrowableBuffer::<u8>::new(&pool, GIB).unwrap()).collect();
    caches.iter_mut().for_each(|cache| cache.push(1).unwrap());
    assert_eq!(pool.stats().reserved_bytes, 200 * 64 * KIB);
    let mut cache = caches.swap_remove(0);
    drop(caches);

    // The pool's cached memory gives way, and all of the limit can be had.
    drop(pool.allocate(10 * MIB).unwrap());
    cache.resize(32 * MIB, 2).unwrap();
    assert_eq!(out_of_memory(cache.push(3)).live_bytes, 32 * MIB);
    out_of_memory(pool.allocate(KIB));
    assert_eq!((cache.len(), cache[0], cache[32 * MIB - 1]), (32 * MIB, 1, 2));

    cache.truncate(1);
    cache.shrink_to_fit();
    drop(pool.allocate(30 * MIB).unwrap());
    drop(pool);
    cache.push(4).unwrap();
    assert_eq!(*cache, [1, 4]);
}

#[test]
fn a_growable_buffer_is_in_the_trace() {
    let (pool, file) = (host_pool(), tempfile::NamedTempFile::new().unwrap());
    let recording = pool.record(file.reopen().unwrap()).unwrap();
    let mut cache = GrowableBuffer::<u8>::new(&pool, 4 * MIB).unwrap();
    (0..4).for_each(|_| cache.extend_from_slice(&[0; MIB]).unwrap());
    drop((cache, pool.allocate(MIB).unwrap()));
    drop(pool.allocate(2 * MIB).unwrap());
    recording.finish().unwrap();
    assert_eq!(Trace::open(file.path()).unwrap().peak_live_bytes, 5 * MIB as u64);
}

#[test]
#[cfg(target_os = "linux")]
fn a_growable_buffer_takes_the_place_of_idle_memory() {
    let pool = PoolBuilder::default().decay(None).build().unwrap();
    (0..3).for_each(|_| drop(pool.allocate(100 * MIB).unwrap()));
    assert_eq!(pool.stats().reserved_bytes, 100 * MIB);
    drop(pool.allocate(100 * KIB).unwrap());
    pool.reset_peaks();
    drop(pool.allocate(100 * KIB).unwrap());
    let mut cache = GrowableBuffer::<u8>::new(&pool, GIB).unwrap();
    cache.resize(90 * MIB, 1).unwrap();
    let stats = pool.stats();
    assert!(stats.reserved_bytes <= 110 * MIB && stats.peak_live_bytes == 90 * MIB, "{stats:?}");
}
