//! How much a pool holds beside what is live, and how often it calls its back end.

use std::time::Duration;

use tenure::backend::Simulated;
use tenure::{Pool, PoolBuilder, Stats};
use tenure_formats::trace::{Event, Trace};

use crate::support::{KIB, MIB, builders, eventually, in_own_process, paged_builders};

fn backend_calls(stats: Stats) -> u64 {
    stats.backend_acquires + stats.backend_releases + stats.backend_moves
}

#[test]
fn a_large_temporary_between_kept_blocks_wastes_little() {
    for builder in paged_builders() {
        let pool = builder.build().unwrap();
        let keep = |_| {
            let _temporary = pool.allocate(256 * MIB).unwrap();
            pool.allocate(9 * MIB).unwrap()
        };
        let _kept: Vec<_> = (0..56).map(keep).collect();
        let stats = pool.stats();
        assert!(stats.peak_reserved_bytes <= stats.peak_live_bytes / 100 * 105, "{stats:?}");
    }
}

#[test]
fn ever_larger_blocks_waste_little() {
    for (builder, unit) in
        paged_builders().flat_map(|builder| [1, 1000, 16 * KIB].map(|unit| (builder.clone(), unit)))
    {
        let pool = builder.build().unwrap();
        (1..=4096).fold(None, |_previous, step| Some(pool.allocate(step * unit).unwrap()));
        let stats = pool.stats();
        assert!(stats.peak_reserved_bytes <= stats.peak_live_bytes / 10 * 11 + 6 * MIB, "{stats:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_recorded_traces_fit_the_ceiling() {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../traces")).unwrap() {
        let path = entry.unwrap().path();
        // The pool's thread would make way for the other tests in this process, at moments of its own.
        let pool = PoolBuilder::default().decay(None).build().unwrap();
        let trace = Trace::open(&path).unwrap();
        let mut live: Vec<_> = trace.blocks.iter().map(|_| None).collect();
        for event in trace.events.iter().cycle().take(3 * trace.events.len()) {
            match *event {
                Event::Alloc(block) => {
                    if block == 0 {
                        live.fill_with(|| None);
                    }
                    live[block as usize] =
                        Some(pool.allocate(trace.blocks[block as usize].size as usize).unwrap());
                }
                Event::Free(block) => live[block as usize] = None,
                Event::Step => {}
            }
        }
        let stats = pool.stats();
        assert_eq!(stats.peak_live_bytes as u64, trace.peak_live_bytes);
        assert!(
            stats.peak_reserved_bytes <= stats.peak_live_bytes / 100 * 103 + 5 * MIB,
            "{path:?}: {stats:?}"
        );
    }
}

#[test]
fn a_hole_of_exactly_the_size_is_reused_and_neighbours_merge() {
    let pool = Pool::builder(Simulated::new(usize::MAX)).build().unwrap();
    let size = 300 * KIB + 256;
    let [_, wide, _, exact, _, left, right, _] =
        &mut [1, 2, 1, 1, 1, 2, 2, 1].map(|count| pool.allocate(count * size).ok());
    let [_, exact, left, _] = [wide, exact, left, right].map(|block| block.take().unwrap().address());
    assert_eq!(pool.allocate(size).unwrap().address(), exact);
    assert_eq!(pool.allocate(4 * size).unwrap().address(), left);
}

#[test]
fn decay_returns_a_spike_and_leaves_a_loop_alone() {
    // Other tests' memory would make the pool give way.
    in_own_process(&[], || builders().into_iter().for_each(check_decay));
}

fn check_decay(builder: tenure::PoolBuilder) {
    let pool = builder.decay(Some(Duration::from_millis(600))).build().unwrap();
    let step = || drop([100, 50 * KIB, 3 * MIB, 20 * MIB].map(|size| pool.allocate(size).unwrap()));
    (0..2).for_each(|_| step());
    let before = pool.stats().reserved_bytes;
    // It recurs, and so is kept.
    (0..2).for_each(|_| drop(pool.allocate(150 * MIB).unwrap()));
    eventually(|| {
        step();
        pool.stats().reserved_bytes <= before + 2 * MIB
    });
    (0..3).for_each(|_| step());
    let calls = backend_calls(pool.stats());
    for _ in 0..200 {
        step();
        std::thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(backend_calls(pool.stats()), calls, "{pool:?}");
    eventually(|| pool.stats().reserved_bytes == 0);
}

#[test]
fn growing_in_small_steps_copies_each_byte_a_few_times() {
    for builder in builders().into_iter().take(2) {
        let pool = builder.build().unwrap();
        // Two arrays, so that each stands in the other's way.
        let mut arrays = [(); 2].map(|()| pool.allocate_raw(0).unwrap());
        let (count, mut copied) = (200_000, 0);
        for length in 1..=count {
            for array in &mut arrays {
                let old = std::mem::replace(
                    array,
                    unsafe { pool.reallocate_raw(array.as_ptr(), length * 8) }.unwrap(),
                );
                copied += if old == *array { 0 } else { length };
                unsafe { array.cast().add(length - 1).write(length) };
            }
        }
        assert!(copied < 2 * 10 * count, "{copied}");
        for array in arrays {
            assert!((0..count).all(|index| unsafe { array.cast::<usize>().add(index).read() } == index + 1));
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_frugal_pool_with_time_to_spare_releases_its_holes() {
    let [usual, frugal] = [false, true].map(|frugal| {
        let pool = tenure::PoolBuilder::default().frugal(frugal).build().unwrap();
        let mut blocks: Vec<_> = (0..8).map(|_| pool.allocate(MIB).ok()).collect();
        blocks.iter_mut().step_by(2).for_each(|block| *block = None);
        std::thread::sleep(Duration::from_millis(300));
        let _large = pool.allocate(20 * MIB).unwrap();
        pool.stats().peak_reserved_bytes
    });
    assert!(usual == 28 * MIB && frugal < 25 * MIB, "{usual}, {frugal}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_frugal_pools_later_steps_take_no_more_than_its_first() {
    for size in [12 * MIB + 100 * KIB, 18 * MIB + 500 * KIB, 50 * MIB + 4 * KIB] {
        let pool = PoolBuilder::default().frugal(true).decay(None).build().unwrap();
        for step in 0..5 {
            let _block = tenure::HostBuffer::from_fn(&pool, size / 8, |index| index as u64).unwrap();
            let resident = pool.resident_bytes().unwrap();
            assert!(resident <= size + 512 * KIB, "{resident} bytes for {size} in step {step}");
        }
    }
}
