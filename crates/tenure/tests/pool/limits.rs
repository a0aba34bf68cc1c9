//! Running out of memory, and almost doing so.

use tenure::backend::Simulated;
use tenure::{Pool, PoolBuilder, Request, Shortage};

use crate::support::{KIB, MIB, builders, out_of_memory, paged_builders, random_size};

#[test]
fn kept_blocks_among_temporaries_leave_room_for_a_large_one() {
    for builder in builders() {
        let pool = builder.limit(100 * MIB).build().unwrap();
        drop(pool.allocate(60 * MIB).unwrap());
        let keep = |_| {
            let _temporary = pool.allocate(20 * MIB).unwrap();
            pool.allocate(MIB).unwrap()
        };
        let _kept: Vec<_> = (0..30).map(keep).collect();
        pool.allocate(60 * MIB).unwrap();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_holes_in_partly_used_pages_are_given_up_before_failing() {
    let pool = PoolBuilder::default().limit(100 * MIB).build().unwrap();
    let mut blocks: Vec<_> = (0..90).map(|_| pool.allocate(MIB).unwrap()).collect();
    let mut index = 0..;
    blocks.retain(|_| index.next().unwrap() % 2 == 0);
    blocks.iter_mut().for_each(|block| drop(block.fill(9u8)));
    pool.allocate(55 * MIB).unwrap().fill(1u8).unwrap();
    assert!(
        blocks.iter().all(|block| block
            .as_slice::<u64>()
            .unwrap()
            .iter()
            .all(|&word| word == 0x0909_0909_0909_0909))
    );
}

#[test]
fn alternating_phases_fit_in_a_quarter_more_than_their_peak() {
    // Each step frees the blocks of the step before last, and one in ten outlives its phase.
    fn run<B>(mut allocate: impl FnMut(usize) -> B) {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut recent, mut survivors) =
            (std::collections::VecDeque::new(), std::collections::VecDeque::new());
        for step in 0..10_000 {
            let (size, held) = match step / 500 % 2 {
                0 => (random.usize(64 * KIB..2 * MIB), 300),
                _ => (random.usize(8 * MIB..40 * MIB), 12),
            };
            while recent.len() >= held {
                let block = recent.remove(random.usize(..recent.len()));
                if random.u8(..10) == 0 && survivors.len() < 8 {
                    survivors.push_back(block);
                } else if random.u8(..20) == 0 {
                    survivors.pop_front();
                }
            }
            recent.push_back(allocate(size));
        }
    }
    for builder in paged_builders() {
        let unlimited = builder.clone().build().unwrap();
        run(|size| unlimited.allocate(size).unwrap());
        let pool = builder.limit(unlimited.stats().peak_live_bytes / 4 * 5).build().unwrap();
        run(|size| pool.allocate(size).unwrap());
    }
}

#[test]
fn a_warm_pool_can_lend_its_whole_limit_and_no_more() {
    for builder in builders() {
        let pool = builder.limit(64 * MIB).build().unwrap();
        let mut random = fastrand::Rng::with_seed(2);
        let warm_up = || {
            drop((0..100).map(|_| pool.allocate(random_size(&mut random, MIB)).unwrap()).collect::<Vec<_>>())
        };
        std::thread::scope(|scope| drop(scope.spawn(warm_up)));
        let all = pool.allocate(64 * MIB).unwrap();
        out_of_memory(pool.allocate(1));
        drop(all);
        out_of_memory(pool.allocate(64 * MIB + 1));
        pool.allocate(1).unwrap();
        assert_eq!(pool.stats().peak_reserved_bytes, 64 * MIB);
    }
}

#[test]
fn the_limit_and_the_back_end_give_distinct_errors_whose_figures_add_up() {
    let exhaust = |builder: PoolBuilder| {
        let pool = builder.build().unwrap();
        let _live = pool.allocate(3 * MIB).unwrap();
        let report = out_of_memory(pool.allocate(9 * MIB));
        assert_eq!((report.requested_bytes, report.live_bytes), (9 * MIB, 3 * MIB));
        assert_eq!(report.live_bytes + report.cached_bytes, report.reserved_bytes);
        assert_eq!(report.reserved_bytes, pool.stats().reserved_bytes);
        report
    };
    let by_limit = exhaust(Pool::builder(Simulated::new(usize::MAX)).limit(10 * MIB));
    assert!(matches!(by_limit.shortage, Shortage::Limit(limit) if limit == 10 * MIB));
    let expected = "out of device 0 memory: asked for 9.00 MiB with 3.00 MiB live and 1.00 MiB cached; the pool's limit is 10.0 MiB";
    assert_eq!(by_limit.to_string(), expected);
    let by_device = exhaust(Pool::builder(Simulated::new(10 * MIB)));
    assert!(matches!(by_device.shortage, Shortage::Backend(_)));
    assert!(by_device.to_string().ends_with("the back end refused: the simulated device is full"));
}

#[test]
fn the_back_end_may_fail_at_any_call() {
    let program = |pool: &Pool| {
        let mut held = Vec::new();
        for (index, size) in
            [100, 9 * MIB, 70 * KIB, 5 * MIB, 3 * MIB, 14 * MIB, 1, 30 * MIB].into_iter().enumerate()
        {
            held.push(pool.allocate(Request::new(size).zeroed(index % 3 == 0))?);
            if index % 3 == 2 {
                held.remove(held.len() - 2);
            }
        }
        held.truncate(2);
        pool.trim();
        Ok::<(), tenure::Error>(())
    };
    for paged in [true, false] {
        let fresh =
            || if paged { Simulated::new(64 * MIB) } else { Simulated::new(64 * MIB).without_paging() };
        let counted = fresh();
        program(&Pool::builder(counted.clone()).build().unwrap()).unwrap();
        let mut errors = 0;
        for (successes, failures) in (0..counted.calls()).flat_map(|call| [(call, 1), (call, u64::MAX)]) {
            let device = fresh();
            let pool = Pool::builder(device.clone()).build().unwrap();
            device.fail_after(successes, failures);
            errors += u64::from(program(&pool).is_err());
            assert_eq!((pool.stats().live_blocks, pool.stats().reserved_bytes), (0, device.used_bytes()));
            device.fail_after(0, 0);
            program(&pool).unwrap();
            drop(pool);
            assert_eq!(device.used_bytes(), 0);
        }
        assert!(errors >= counted.calls() / 2);
    }
}

#[test]
fn the_cache_limit_bounds_what_is_kept() {
    for builder in builders() {
        let pool = builder.cache_limit(8 * MIB).build().unwrap();
        let mut random = fastrand::Rng::with_seed(3);
        let mut blocks: Vec<_> =
            (0..300).map(|_| pool.allocate(random_size(&mut random, 4 * MIB)).unwrap()).collect();
        blocks.sort_by_key(|block| block.size());
        drop(blocks);
        assert!((1..=8 * MIB).contains(&pool.stats().cached_bytes), "{pool:?}: {:?}", pool.stats());
    }
}

#[test]
fn the_limit_can_change_down_to_what_is_needed() {
    for builder in builders() {
        let pool = builder.build().unwrap();
        let _live = pool.allocate(6 * MIB).unwrap();
        drop(pool.allocate(20 * MIB).unwrap());
        assert!(pool.set_limit(Some(5 * MIB)).is_err() && pool.limit().is_none());
        pool.set_limit(Some(8 * MIB)).unwrap();
        out_of_memory(pool.allocate(3 * MIB));
        pool.set_limit(None).unwrap();
        pool.allocate(3 * MIB).unwrap();
    }
}
