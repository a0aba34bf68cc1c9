//! One pool, many threads.

use std::cell::RefCell;
use std::sync::{Barrier, mpsc};
use std::time::Duration;

use tenure::backend::Simulated;
use tenure::{Buffer, Pool};

use crate::support::{KIB, MIB, host_pool, in_own_process, random_size};

#[test]
fn nothing_stays_in_the_caches_of_dead_or_idle_threads() {
    let pool = host_pool();
    let churn = || {
        let mut buffers: Vec<_> = (0..200).map(|size| pool.allocate(size * 100).unwrap()).collect();
        buffers.split_off(190)
    };
    let (idle, trimmed) = (Barrier::new(2), Barrier::new(2));
    let reserved = std::thread::scope(|scope| {
        scope.spawn(|| (drop(churn()), idle.wait(), trimmed.wait()));
        for _ in 0..20 {
            let threads: Vec<_> = (0..10).map(|_| scope.spawn(churn)).collect();
            threads.into_iter().for_each(|thread| drop(thread.join().unwrap()));
        }
        idle.wait();
        pool.trim();
        let reserved = pool.stats().reserved_bytes;
        trimmed.wait();
        reserved
    });
    assert_eq!((reserved, pool.stats().live_blocks, pool.stats().allocations), (0, 0, 201 * 200));
}

#[test]
fn small_holes_that_threads_leave_serve_another() {
    let (pool, start) = (host_pool(), Barrier::new(4));
    let allocate = |count| (0..count).map(|_| pool.allocate(512).unwrap()).collect::<Vec<_>>();
    let leave_holes = || {
        start.wait();
        let mut buffers = allocate(40_000);
        start.wait();
        buffers.extract_if(.., |buffer| buffer.address().addr().get() % 4096 == 0).collect::<Vec<_>>()
    };
    let _kept = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(leave_holes)).map(|it| it.join()));
    let (before, _more) = (pool.stats().reserved_bytes, allocate(135_000));
    assert_eq!(pool.stats().reserved_bytes, before);
}

#[test]
fn blocks_pass_between_threads_intact() {
    let pool = host_pool();
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..4).map(|_| mpsc::channel::<(Buffer, u8)>()).unzip();
    std::thread::scope(|scope| {
        for (seed, inbox) in receivers.into_iter().enumerate() {
            let (pool, senders) = (&pool, senders.clone());
            scope.spawn(move || {
                let check = |(buffer, mark): (Buffer, u8)| {
                    assert!(buffer.as_slice::<u8>().unwrap().iter().step_by(61).all(|&byte| byte == mark))
                };
                let mut random = fastrand::Rng::with_seed(seed as u64);
                for step in 0..5000 {
                    let (mut buffer, mark) =
                        (pool.allocate(random_size(&mut random, 300 * KIB)).unwrap(), random.u8(..));
                    buffer.fill(mark).unwrap();
                    senders[random.usize(..4)].send((buffer, mark)).unwrap();
                    inbox.try_iter().for_each(check);
                    if step % 1000 == 0 {
                        pool.trim();
                    }
                }
                drop(senders);
                inbox.iter().for_each(check);
            });
        }
        drop(senders);
    });
    pool.trim();
    assert_eq!((pool.stats().live_bytes, pool.stats().reserved_bytes), (0, 0));
}

#[test]
fn of_two_racing_frees_exactly_one_succeeds() {
    let pool = host_pool();
    let blocks: Vec<usize> =
        (0..20_000).map(|index| pool.allocate_raw(index % 7000).unwrap().addr().get()).collect();
    let free_all =
        || blocks.iter().filter(|&&block| unsafe { pool.free_raw(block as *mut u8) }.is_ok()).count();
    let freed: usize = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(free_all)).map(|thread| thread.join().unwrap())
    })
    .iter()
    .sum();
    assert_eq!((freed, pool.stats().invalid_frees, pool.stats().live_blocks), (20_000, 20_000, 0));
}

#[test]
fn the_last_of_the_handles_and_buffers_releases_everything() {
    for _ in 0..200 {
        let device = Simulated::new(usize::MAX);
        let pool = Pool::builder(device.clone()).decay(None).build().unwrap();
        let batches = [(); 3].map(|()| [1, 9000, MIB].map(|size| pool.allocate(size).unwrap()));
        let threads = batches.map(|buffers| std::thread::spawn(|| drop(buffers)));
        drop(pool);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(device.used_bytes(), 0);
    }
}

#[test]
fn the_last_drop_releases_everything_even_while_the_pools_thread_works() {
    for round in 0..200 {
        let device = Simulated::new(usize::MAX);
        let pool = Pool::builder(device.clone()).build().unwrap();
        let buffer = pool.allocate(9 * MIB).unwrap();
        std::thread::sleep(Duration::from_micros(round));
        if round % 2 == 0 {
            drop((pool, buffer))
        } else {
            drop((buffer, pool))
        }
        assert_eq!(device.used_bytes(), 0);
    }
}

#[test]
fn buffers_may_outlive_their_pool_in_thread_locals() {
    thread_local!(static KEPT: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) });
    let output = in_own_process(&[], || {
        let device = Simulated::new(usize::MAX);
        let pool = Pool::builder(device.clone()).decay(None).build().unwrap();
        std::thread::spawn(move || KEPT.with_borrow_mut(|kept| kept.push(pool.allocate(9 * MIB).unwrap())))
            .join()
            .unwrap();
        assert_eq!(device.used_bytes(), 0);
        let mut orphan = host_pool().zeroed::<u32>(3 * MIB).unwrap();
        orphan.as_mut_slice::<u32>().unwrap()[MIB] = 5;
        assert_eq!(orphan.as_slice::<u32>().unwrap().iter().sum::<u32>(), 5);
        KEPT.with_borrow_mut(|kept| kept.push(orphan));
    });
    assert!(output.is_none_or(|output| output.stderr.is_empty()));
}
