//! What every back end must do, and the handles that sit on a pool.

use tenure::backend::{Backend, Pinned};
use tenure::plan::Lifetimes;
use tenure::{Arena, Arenas, Error, Manager, Place, Pool, Registry, Request};

use super::driver::{finish_all, make_current, stall};
use super::support::{builders, cuda, on_any_driver, streams};
use crate::conformance::*;
use crate::support::MIB;

fn conforms<B: Backend>(backend: fn() -> B) {
    on_any_driver(|| {
        regions_are_aligned_and_apart(&backend());
        pages_commit_move_and_decommit(&backend());
        every_size_is_aligned_and_large_enough(Pool::builder(backend()).build().unwrap());
        no_cache_passes_every_request_on(Pool::builder(backend()).cache_limit(0).build().unwrap());
    });
}

#[test]
fn paged() {
    conforms(cuda);
}

#[test]
fn without_paging() {
    conforms(|| cuda().without_paging());
}

#[test]
fn pinned() {
    conforms(|| Pinned::new().unwrap());
}

#[test]
fn the_manager_and_the_registry_work_in_both_places() {
    on_any_driver(|| {
        let [stream] = streams();
        for place in [Place::Device(0), Place::Pinned] {
            let pool = Manager::global().pool(place).unwrap();
            let registry = Registry::new(pool);
            pool.allocate(MIB).unwrap().set_all(9u8).unwrap();
            let address = registry.allocate_on(Request::new(MIB).zeroed(true), &stream).unwrap().as_ptr();
            let (kept, mut values) = (registry.get(address).unwrap(), vec![1u8; MIB]);
            registry.free(address).unwrap();
            kept.download(&mut values).unwrap();
            assert!(kept.place() == place && values.iter().all(|&value| value == 0));
            assert_eq!(matches!(kept.as_slice::<u8>(), Err(Error::NotOnHost(_))), place != Place::Pinned);
            drop(kept);
            pool.trim();
            assert_eq!(pool.stats().reserved_bytes, 0);
        }
    });
}

#[test]
fn planned_arenas_work_in_both_places() {
    on_any_driver(|| {
        let ([stream], mut lifetimes) = (streams(), Lifetimes::new());
        let [input, output] = [lifetimes.start(16), lifetimes.start(16)];
        [input, output].into_iter().for_each(|tensor| lifetimes.finish(tensor).unwrap());
        let layout = lifetimes.plan().unwrap();
        make_current(0);
        for pool in builders().map(|builder| builder.build().unwrap()) {
            let arena = Arena::new(&pool, &layout).unwrap();
            assert_eq!(
                arena.read::<f32>(input).ok(),
                (pool.place() == Place::Pinned).then_some(&[0.0; 4][..])
            );
            let result = Manager::global().pool(Place::Pinned).unwrap().zeroed::<f32>(4).unwrap();
            let [x, y] = [input, output].map(|tensor| arena.address(tensor).unwrap());
            arena.mark_used_by(&stream);
            stall(&stream);
            unsafe {
                stream.fill_raw(x, &[2.5f32], 3).unwrap();
                stream.copy_raw(y, x, 16).unwrap();
                stream.copy_raw(result.address(), y, 16).unwrap();
            }
            drop(arena);
            let next = Arenas::new([&layout]);
            next.populate(&pool, 2).unwrap();
            finish_all();
            assert_eq!(result.as_slice::<f32>().unwrap(), [2.5, 2.5, 2.5, 0.0]);
            let mut zeros = [1.0f32; 4];
            let arena = next.acquire().unwrap();
            unsafe {
                stream.copy_raw(
                    std::ptr::NonNull::from(&mut zeros).cast(),
                    arena.address(output).unwrap(),
                    16,
                )
            }
            .unwrap();
            stream.synchronize().unwrap();
            assert_eq!(zeros, [0.0; 4]);
        }
    });
}
