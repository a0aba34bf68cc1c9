//! What the pool really takes from the machine.

use std::time::Duration;

use tenure::{Buffer, Pool, PoolBuilder, Request};
use tenure_os::cgroup;

use super::process::{faults, has_huge_pages, physical_bytes, status, touched};
use crate::support::{GIB, KIB, MIB, eventually, host_pool, in_own_process};

fn without_thread() -> Pool {
    PoolBuilder::default().decay(None).build().unwrap()
}

fn dense_blocks(pool: &Pool, count: usize, size: usize) -> Vec<Buffer> {
    (0..count).map(|_| touched(pool, size)).collect()
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn a_spike_returns_on_trim_or_by_decay_in_a_loop_or_in_silence() {
    in_own_process(&[], || {
        let pool = PoolBuilder::default().decay(Some(Duration::from_millis(300))).build().unwrap();
        let step = || drop([100, MIB, 7 * MIB, 12 * MIB].map(|size| touched(&pool, size)));
        (0..2).for_each(|_| step());
        let before = status("VmRSS");
        let is_back = || status("VmRSS") <= before + 16 * MIB;
        let spike = || {
            let _blocks = [(); 8].map(|()| touched(&pool, 32 * MIB));
            assert!(!is_back());
        };
        // It recurs, and so is kept.
        let spike = || (0..2).for_each(|_| spike());
        spike();
        pool.trim();
        assert!(is_back());
        spike();
        eventually(|| (step(), is_back()).1);
        spike();
        eventually(is_back);
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn a_part_filled_block_costs_only_the_part() {
    in_own_process(&[], || {
        let (pool, before) = (host_pool(), status("VmRSS"));
        let cache = pool.allocate(GIB).unwrap();
        (0..GIB)
            .step_by(2 * MIB)
            .for_each(|offset| unsafe { cache.address().add(offset).write_bytes(1, 64 * KIB) });
        assert!(status("VmRSS") <= before + 40 * MIB);
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn zeros_cost_nothing_until_they_are_touched() {
    in_own_process(&[], || {
        for pool in [host_pool(), Pool::builder(tenure::backend::Heap::new()).build().unwrap()] {
            let before = status("VmRSS");
            (0..4).for_each(|_| drop(pool.zeroed::<u8>(512 * MIB).unwrap()));
            pool.trim();
            let _many: Vec<_> = (0..200).map(|_| pool.zeroed::<u8>(MIB + 100).unwrap()).collect();
            let peak = if pool.backend().name() == "host" { status("VmHWM") } else { status("VmRSS") };
            assert!(peak <= before + 8 * MIB, "{pool:?}");
        }
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn memory_goes_back_at_once_unless_it_has_recurred() {
    in_own_process(&[], || {
        let (pool, before) = (without_thread(), status("VmRSS"));
        drop(dense_blocks(&pool, 16, 10 * MIB));
        assert!(status("VmRSS") <= before + 16 * MIB);
        (0..2).for_each(|_| drop(dense_blocks(&pool, 16, 10 * MIB)));
        let (stats, faults_before) = (pool.stats(), faults());
        drop(dense_blocks(&pool, 16, 10 * MIB));
        assert_eq!(
            (pool.stats().backend_acquires, pool.stats().backend_releases),
            (stats.backend_acquires, stats.backend_releases)
        );
        assert!(faults() - faults_before < 50);
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn what_is_kept_is_offered_to_the_system_and_gives_way_to_the_rest_of_the_process() {
    in_own_process(&[], || {
        let pool = PoolBuilder::default().decay(Some(Duration::from_secs(3600))).build().unwrap();
        let before = status("VmRSS");
        // A fresh block that the pool's thread sees half written counts as growth, which the next step makes good.
        let is_kept = (0..8).any(|_| {
            drop(dense_blocks(&pool, 16, 10 * MIB));
            eventually(|| status("VmRSS") <= status("LazyFree") + before + 8 * MIB);
            pool.stats().cached_bytes >= 150 * MIB
        });
        assert!(is_kept);
        let mut other_memory = Vec::new();
        eventually(|| {
            other_memory.push(std::hint::black_box(vec![1u8; MIB]));
            pool.stats().cached_bytes <= 40 * MIB
        });
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn a_large_pool_offers_its_pages_only_once_the_program_waits() {
    let usages = cgroup::usages(&cgroup::find("/proc/self".as_ref())).unwrap();
    if usages.iter().any(|usage| usage.used + 3 * GIB as u64 > usage.limit / 2) {
        return eprintln!("SKIPPED: with little room, pages are always offered");
    }
    in_own_process(&[], || {
        let pool = PoolBuilder::default().decay(Some(Duration::from_secs(3600))).build().unwrap();
        // On a crowded machine, the program may seem to wait.
        let is_withheld = (0..8).any(|_| {
            drop(dense_blocks(&pool, 40, 32 * MIB));
            let is_on_offer = (0..2000).any(|_| status("LazyFree") > 256 * MIB);
            pool.stats().cached_bytes > GIB && !is_on_offer
        });
        assert!(is_withheld);
        eventually(|| {
            std::thread::sleep(Duration::from_millis(100));
            status("LazyFree") > GIB
        });
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn holes_between_live_blocks_really_go_back() {
    in_own_process(&[], || {
        let pool = without_thread();
        let mut blocks = dense_blocks(&pool, 1024, 256 * KIB);
        let starts = || blocks.iter().map(|block| block.address().addr().get());
        let range = starts().min().unwrap()..starts().max().unwrap() + 256 * KIB;
        let mut index = 0..;
        blocks.retain(|_| index.next().unwrap() % 8 == 0);
        let Some(after_free) = physical_bytes(range.clone()) else {
            return eprintln!("SKIPPED: physical memory can be read only by root");
        };
        pool.trim();
        assert!(after_free <= 44 * MIB, "{after_free}");
        assert_eq!((physical_bytes(range), pool.stats().reserved_bytes), (Some(32 * MIB), 32 * MIB));
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn blocks_that_are_touched_in_part_cost_the_part_even_after_dense_ones() {
    in_own_process(&[], || {
        for (size, zeroed) in [(300 * KIB, false), (8 * MIB, false), (8 * MIB, true), (40 * MIB, true)] {
            let (pool, before) = (without_thread(), status("VmRSS"));
            drop(dense_blocks(&pool, 100 * MIB / size, size));
            check_sparse_use(&pool, size, zeroed, before + 48 * MIB);
            // Here they find a cache that other blocks have earned.
            let pool = (drop(pool), without_thread()).1;
            (0..3).for_each(|_| drop(dense_blocks(&pool, 2, 100 * MIB)));
            check_sparse_use(&pool, size, zeroed, before + 64 * MIB);
        }
    });
}

fn check_sparse_use(pool: &Pool, size: usize, zeroed: bool, most_resident: usize) {
    for _ in 0..3 {
        let allocate = |_| {
            let block = pool.allocate(Request::new(size).zeroed(zeroed)).unwrap();
            (0..size)
                .step_by(MIB)
                .for_each(|offset| unsafe { block.address().add(offset).write_volatile(1) });
            block
        };
        let _blocks: Vec<_> = (0..400 * MIB / size).map(allocate).collect();
        assert!(status("VmRSS") <= most_resident, "{size}, {zeroed}: {}", status("VmRSS"));
    }
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn dense_use_earns_huge_pages_unless_they_are_off() {
    for setting in ["on", "off"] {
        in_own_process(&[("TENURE_HUGE_PAGES", setting)], || {
            let pool = PoolBuilder::default().settings_from_env().unwrap().build().unwrap();
            let before = status("AnonHugePages");
            let _blocks = (dense_blocks(&pool, 20, 5 * MIB), pool.copy_of(&vec![0u8; 9 * MIB]).unwrap());
            if setting == "off" {
                assert!(status("AnonHugePages") <= before + 4 * MIB);
            } else if has_huge_pages() {
                assert!(status("AnonHugePages") >= 64 * MIB);
            }
        });
    }
}
