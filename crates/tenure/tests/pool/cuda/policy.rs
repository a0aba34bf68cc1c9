//! What a device's pool does differently from the host's.

use std::time::Duration;

use tenure::backend::{Cuda, Pinned};
use tenure::{Buffer, Manager, Place, Pool};

use super::driver::{call, calls, used};
use super::footprint::replay;
use super::support::*;
use crate::support::{GIB, MIB, eventually, out_of_memory};

#[test]
fn blocks_are_aligned_as_pytorchs_are() {
    on_any_driver(|| {
        for pool in builders()[..2].iter().map(|builder| builder.clone().build().unwrap()) {
            let blocks =
                [1, 1, 300, 300, 4097, 4097, MIB + 1, MIB + 1].map(|size| pool.allocate(size).unwrap());
            assert!(blocks.iter().all(|block| block.address().addr().get().is_multiple_of(512)));
        }
    });
}

#[test]
fn memory_is_fit_for_rdma_where_the_device_has_it() {
    on_stand_in(&[], || {
        let has_rdma = [0, 1].map(|device| {
            let block = Pool::builder(Cuda::new(device).unwrap()).build().unwrap().allocate(MIB).unwrap();
            call("stand_in_has_rdma", [block.address().addr().get()]) as u8
        });
        assert_eq!(has_rdma, [1, 0]);
    });
}

#[test]
fn a_device_keeps_its_memory_through_a_pause_unless_told_otherwise() {
    assert!(format!("{:?}", tenure::PoolBuilder::default()).contains("decay: Some(10s)"));
    on_stand_in(&[], || {
        assert!(format!("{:?}", Pool::builder(cuda())).contains("decay: None"));
        assert!(format!("{:?}", Pool::builder(Pinned::new().unwrap())).contains("decay: Some(10s)"));
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        drop(Manager::global().pool(Place::Device(0)).unwrap().allocate(64 * MIB).unwrap());
        assert_eq!((threads(), used(0)), (before, 64 * MIB));
        let decaying = Pool::builder(cuda()).decay(Some(Duration::from_millis(10))).build().unwrap();
        drop(decaying.allocate(200 * MIB).unwrap());
        eventually(|| used(0) == 64 * MIB);
    });
}

#[test]
fn a_growing_pool_makes_no_more_mappings_than_20_mib_pieces_would() {
    on_stand_in(&[], || {
        let [stream] = streams();
        let check = |name: &str, program: &dyn Fn(&Pool)| {
            let (pool, before) = (Pool::builder(cuda()).build().unwrap(), calls(&[c"cuMemMap"]));
            program(&pool);
            let (mappings, stats) = (calls(&[c"cuMemMap"]) - before, pool.stats());
            assert!(mappings <= stats.peak_reserved_bytes / (20 * MIB), "{name}: {mappings}, {stats:?}");
        };
        for size in [300_000, 4 * MIB, 33 * MIB] {
            check("equal blocks", &|pool| {
                let blocks: Vec<_> =
                    (0..2 * GIB / size).map(|_| pool.allocate_on(size, &stream).unwrap()).collect();
                assert!(pool.stats().reserved_bytes <= blocks.len() * size.next_multiple_of(512) + 32 * MIB);
            });
        }
        for name in ["gpt2_train_var", "resnet50_train"] {
            check(name, &|pool| replay(name, 16, pool, &stream, drop));
        }
    });
}

/// The stand-in aborts if a part of a mapping is unmapped, or if live bytes are.
#[test]
fn large_mappings_give_way_when_the_device_fills() {
    on_stand_in(&[("STAND_IN_BYTES", "1140850688")], || {
        let (mut random, [stream]) = (fastrand::Rng::with_seed(1), streams());
        let (pool, mut live) = (Pool::builder(cuda()).build().unwrap(), Vec::<Buffer>::new());
        for _ in 0..3000 {
            match pool.allocate_on(random.usize(1..50 * MIB), &stream) {
                Ok(block) => live.push(block),
                full => {
                    assert!(out_of_memory(full).live_bytes > 700 * MIB);
                    live.retain(|_| random.bool());
                }
            }
            assert_eq!(pool.stats().reserved_bytes, used(0));
        }
        // By now most of it is single pages, which can move.
        while let Ok(block) = pool.allocate_on(10 * MIB, &stream) {
            live.push(block);
        }
        assert!(pool.stats().live_bytes > 1000 * MIB && pool.stats().moved_bytes > 0, "{:?}", pool.stats());
        live.clear();
        pool.trim();
        assert_eq!(used(0), 0);
    });
}

#[test]
fn large_mappings_return_after_a_shortage_has_passed() {
    on_stand_in(&[("STAND_IN_BYTES", "2147483648")], || {
        let [pool, neighbour] = [(); 2].map(|()| Pool::builder(cuda()).build().unwrap());
        let taken = neighbour.allocate(2 * GIB - 20 * MIB).unwrap();
        out_of_memory(pool.allocate(64 * MIB));
        drop((taken, neighbour));
        let _first = pool.allocate(128 * MIB).unwrap();
        let before = calls(&[c"cuMemMap"]);
        let _second = pool.allocate(GIB).unwrap();
        assert!(calls(&[c"cuMemMap"]) - before <= GIB / (20 * MIB));
    });
}
