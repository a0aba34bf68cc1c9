use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use tenure::{Arenas, Error, PoolBuilder};

use crate::{host, together};

#[test]
fn two_concurrent_runs_take_two_arenas_of_the_planned_size() {
    let (pool, (lifetimes, [tensor, _])) = (host(), together([4096, 1024]));
    let arenas = Arenas::new([&lifetimes.plan().unwrap()]);
    arenas.populate(&pool, 2).unwrap();
    let both = Barrier::new(2);
    let run = |mark: u8| {
        let mut arena = arenas.acquire().unwrap();
        arena.write(tensor).unwrap().fill(mark);
        both.wait();
        assert_eq!((arena.size(), arena.read::<u8>(tensor).unwrap()), (5120, &[mark; 4096][..]));
    };
    thread::scope(|scope| {
        scope.spawn(|| run(1));
        run(2);
    });
    assert_eq!((pool.stats().peak_live_bytes, pool.stats().allocations), (2 * 5120, 2));
}

#[test]
fn more_threads_than_arenas_take_turns() {
    let (lifetimes, [counter]) = together([8]);
    let arenas = Arenas::new([&lifetimes.plan().unwrap()]);
    arenas.populate(&host(), 2).unwrap();
    let count = |wait: bool| {
        let arena = if wait { arenas.acquire().map(Some) } else { arenas.acquire_timeout(Duration::MAX) };
        arena.unwrap().unwrap().write::<u64>(counter).unwrap()[0] += 1;
    };
    thread::scope(|scope| {
        (0..6).for_each(|index| drop(scope.spawn(move || (0..500).for_each(|_| count(index < 3)))))
    });
    let both = [arenas.acquire().unwrap(), arenas.acquire().unwrap()];
    assert_eq!(both.iter().map(|arena| arena.read::<u64>(counter).unwrap()[0]).sum::<u64>(), 3000);
    assert!(arenas.try_acquire().unwrap().is_none());
    assert!(arenas.acquire_timeout(Duration::from_millis(5)).unwrap().is_none());
}

#[test]
fn clearing_frees_every_arena_and_wakes_waiters() {
    let (pool, (lifetimes, [tensor])) = (host(), together([1024]));
    let arenas = Arenas::new([&lifetimes.plan().unwrap()]);
    assert!(matches!(arenas.acquire(), Err(Error::NoArenas)));
    arenas.populate(&pool, 3).unwrap();
    let mut held = arenas.acquire().unwrap();
    arenas.clear();
    assert_eq!(pool.stats().live_bytes, 1024);
    held.write(tensor).unwrap().fill(7u8);

    arenas.populate(&pool, 1).unwrap();
    drop(held);
    assert_eq!(pool.stats().live_bytes, 1024);
    let held = arenas.acquire().unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| arenas.acquire());
        thread::sleep(Duration::from_millis(10));
        arenas.clear();
        assert!(matches!(waiter.join().unwrap(), Err(Error::NoArenas)));
    });
    drop((arenas, held));
    assert_eq!(pool.stats().live_bytes, 0);
}

#[test]
fn groups_share_arenas_sized_for_the_largest() {
    let ((small, [a, _]), (large, [b, _])) = (together([4096, 64]), together([2048, 3072]));
    let offsets = [small.plan().unwrap(), large.plan().unwrap()];
    let blobs = [small.plan_blobs().unwrap(), large.plan_blobs().unwrap()];
    for (layouts, size) in [(offsets, 2048 + 3072), (blobs, 4096 + 2048)] {
        let arenas = Arenas::new(&layouts);
        arenas.populate(&host(), 1).unwrap();
        let mut arena = arenas.acquire().unwrap();
        assert_eq!(arena.size(), size);
        assert_eq!([a, b].map(|tensor| arena.write::<u8>(tensor).unwrap().len()), [4096, 2048]);
    }
}

#[test]
fn populating_adds_all_or_none() {
    let pool = PoolBuilder::default().limit(16 << 20).build().unwrap();
    let arenas = Arenas::new([&together([6 << 20]).0.plan().unwrap()]);
    assert!(matches!(arenas.populate(&pool, 3), Err(Error::OutOfMemory(_))));
    assert!(matches!(arenas.populate(&pool, usize::MAX), Err(Error::Setting { .. })));
    assert!(matches!(arenas.try_acquire(), Err(Error::NoArenas)));
    assert_eq!(pool.stats().live_bytes, 0);
    arenas.populate(&pool, 2).unwrap();
}
