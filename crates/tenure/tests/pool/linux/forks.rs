//! Pools in a process that forks.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tenure::backend::Simulated;
use tenure::plan::Lifetimes;
use tenure::{Arenas, Error, Pool, PoolBuilder, Registry};

use super::process::{faults, fork, has_huge_pages, status, touched};
use crate::support::{KIB, MIB, eventually, host_pool, in_own_process, random_size};

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn idle_pages_stay_the_parents_own_across_a_fork() {
    in_own_process(&[], || {
        let pool = PoolBuilder::default().decay(None).build().unwrap();
        let kept = pool.copy_of(&[5u8; 100]).unwrap();
        let pass = || drop([(); 4].map(|()| touched(&pool, 32 * MIB)));
        (0..3).for_each(|_| pass());
        let (parent_end, mut child_end) = UnixStream::pair().unwrap();
        let wait = fork(|| {
            assert!(pool.stats().reserved_bytes <= 2 * MIB && status("VmRSS") < 64 * MIB);
            assert_eq!(kept.as_slice::<u8>().unwrap(), [5; 100]);
            drop(child_end.read(&mut [0]));
        });
        let before = faults();
        pass();
        // Only the page that is shared with the kept block may fault, a base page at a time.
        assert!(faults() - before < 600, "{} faults", faults() - before);
        parent_end.shutdown(std::net::Shutdown::Write).unwrap();
        wait();
        // The pages that were withheld are inherited again, now that they are live.
        let mut live = pool.allocate(32 * MIB).unwrap();
        live.fill(9u8).unwrap();
        fork(|| assert!(live.as_slice::<u8>().unwrap().iter().step_by(KIB).all(|&byte| byte == 9)))();
    });
}

#[test]
fn decay_restarts_in_a_child_and_can_be_switched_off() {
    in_own_process(&[], || {
        let threads = status("Threads");
        drop(PoolBuilder::default().decay(None).build().unwrap().allocate(64 * MIB).unwrap());
        let pool = PoolBuilder::default().decay(Some(Duration::from_millis(20))).build().unwrap();
        drop(pool.allocate(KIB).unwrap());
        assert_eq!(status("Threads"), threads);
        let decays = || {
            drop(pool.allocate(64 * MIB).unwrap());
            eventually(|| pool.stats().reserved_bytes == 0);
        };
        decays();
        fork(decays)();
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore = "the sanitizer's own allocator may be locked in the child")]
fn every_child_can_allocate_while_the_parents_threads_churn() {
    in_own_process(&[], || {
        let pool = host_pool();
        let registry = Registry::new(&pool);
        let _recording = pool.record(std::io::sink()).unwrap();
        let use_all = |size| registry.free(registry.allocate(size).unwrap().as_ptr()).unwrap();
        let seeds = std::sync::atomic::AtomicU64::new(0);
        let random = || fastrand::Rng::with_seed(seeds.fetch_add(1, Relaxed));
        fork_during(
            || use_all(random_size(&mut random(), 8 * MIB)),
            || ([1, 9000, 5 * MIB].map(use_all), pool.trim()).1,
        );
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn huge_pages_return_after_a_child_has_shared_them() {
    in_own_process(&[], || {
        let pool = PoolBuilder::default().decay(None).build().unwrap();
        let step = || [(); 4].map(|()| touched(&pool, 32 * MIB));
        (0..2).for_each(|_| drop(step()));
        let mut blocks = step();
        let (parent_end, mut child_end) = UnixStream::pair().unwrap();
        let wait = fork(|| drop(child_end.read(&mut [0])));
        blocks.iter_mut().for_each(|block| drop(block.fill(2u8)));
        parent_end.shutdown(std::net::Shutdown::Write).unwrap();
        wait();
        drop(blocks);
        let _blocks = step();
        assert!(!has_huge_pages() || status("AnonHugePages") >= 120 * MIB);
    });
}

/// Forks many children while other threads repeat some work.
fn fork_during(work: impl Fn() + Sync, mut child: impl FnMut()) {
    let done = AtomicBool::new(false);
    let children: Vec<_> = std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    work();
                }
            });
        }
        let children = (0..200).map(|_| fork(&mut child)).collect();
        done.store(true, Relaxed);
        children
    });
    children.into_iter().for_each(|wait| wait());
}

#[test]
#[cfg_attr(tenure_asan, ignore = "the sanitizer's own allocator may be locked in the child")]
fn a_child_never_waits_for_an_arena_that_its_parents_threads_hold() {
    in_own_process(&[], || {
        let (pool, mut lifetimes) = (host_pool(), Lifetimes::new());
        let tensor = lifetimes.start(1024);
        lifetimes.finish(tensor).unwrap();
        let arenas = Arenas::new([&lifetimes.plan().unwrap()]);
        arenas.populate(&pool, 1).unwrap();
        fork_during(
            || drop(arenas.acquire().unwrap()),
            || {
                if let Err(error) = arenas.acquire() {
                    assert!(matches!(error, Error::NoArenas));
                    arenas.populate(&pool, 1).unwrap();
                }
                arenas.acquire().unwrap();
            },
        );
        let mut own = Some(arenas.acquire().unwrap());
        fork(|| {
            own = None;
            arenas.acquire().unwrap();
        })();
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore = "the sanitizer's own allocator may be locked in the child")]
fn a_child_can_use_and_drop_device_buffers_that_its_parents_threads_use() {
    in_own_process(&[], || {
        let device = Simulated::new(usize::MAX);
        let (stream, pool) = (device.stream(), Pool::builder(device).decay(None).build().unwrap());
        let shared = pool.allocate_on(MIB, &stream).unwrap().into_shared();
        let mut own = pool.allocate_on(MIB, &stream).ok();
        fork_during(
            || (0..1000).for_each(|_| shared.mark_used_by(&stream)),
            || {
                shared.mark_used_by(&stream);
                own = None;
            },
        );
    });
}
