//! Memory is never reused, moved or given back under a stream's queued work.

use std::process::Command;
use std::ptr;

use tenure::backend::Pinned;
use tenure::{Error, Pool, Stream};

use super::driver::*;
use super::support::*;
use crate::support::MIB;

/// A slot, an extent, and whole pages.
const SIZES: [usize; 3] = [256, 300_000, 4 * MIB];

#[test]
fn a_stalled_read_sees_the_old_bytes() {
    on_any_driver(|| {
        let [a, b] = streams();
        for (pool, size) in SIZES.into_iter().flat_map(|size| pools(4 * MIB).map(move |pool| (pool, size))) {
            let x = pool.allocate_on(size, &a).unwrap();
            write(&a, &x, 1);
            finish(&a);
            stall(&b);
            let read = Read::queue(&b, &x, 1);
            x.mark_used_by(&b);
            drop(x);
            let y = pool.allocate_on(size, &a).unwrap();
            write(&a, &y, 2);
            assert_holds(&a, &y, 2);
            finish(&b);
            read.check();
        }
    });
}

/// A has a write queued to a block that is freed between two of B's.
fn free_under_a_stalled_write(pool: &Pool, size: usize, [a, b]: [&Stream; 2]) {
    let [left, x, right] = [b, a, b].map(|stream| pool.allocate_on(size, stream).unwrap());
    stall(a);
    write(a, &x, 1);
    drop((x, left, right));
    drop(pool.allocate_on(2 * size, b).unwrap());
}

#[test]
fn merging_keeps_a_stalled_write_away_from_the_next_owner() {
    on_any_driver(|| {
        let [a, b, c] = streams();
        for (pool, size) in SIZES.into_iter().flat_map(|size| pools(12 * MIB).map(move |pool| (pool, size))) {
            free_under_a_stalled_write(&pool, size, [&a, &b]);
            let y = pool.allocate_on(3 * size, &c).unwrap();
            write(&c, &y, 2);
            [&c, &a].into_iter().for_each(finish);
            assert_holds(&c, &y, 2);
        }
    });
}

#[test]
fn a_trim_waits_for_a_stalled_write() {
    on_any_driver(|| {
        let [a, b] = streams();
        for pool in pools(12 * MIB) {
            free_under_a_stalled_write(&pool, 4 * MIB, [&a, &b]);
            pool.trim();
            assert_eq!(pool.stats().reserved_bytes, 0);
            free_under_a_stalled_write(&pool, 4 * MIB, [&a, &b]);
            drop(pool);
            a.synchronize().unwrap();
            finish(&a);
        }
    });
}

#[test]
fn another_stream_gets_the_whole_limit_after_the_first() {
    on_any_driver(|| {
        let [a, b] = streams();
        for pool in builders().map(|builder| builder.limit(16 * MIB).build().unwrap()) {
            stall(&a);
            let filled = [(); 4].map(|()| pool.allocate_on(4 * MIB, &a).unwrap());
            filled.iter().for_each(|buffer| write(&a, buffer, 1));
            drop(filled);
            let whole = pool.allocate_on(16 * MIB, &b).unwrap();
            write(&b, &whole, 2);
            [&b, &a].into_iter().for_each(finish);
            assert_holds(&b, &whole, 2);
            // With pages the wait is the device's, not the host's.
            assert_eq!(pool.stats().stream_waits == 0, pool.backend().paging().is_some());
        }
    });
}

#[test]
fn a_destroyed_stream_is_never_called_and_its_memory_waits() {
    on_any_driver(|| {
        make_current(0);
        let new = |kind| {
            let handle = (kind != "own").then(|| get("cuStreamCreate", [1]));
            let stream = match handle.map(ptr::with_exposed_provenance_mut) {
                None => cuda().stream(),
                Some(handle) if kind == "wrapped" => unsafe { cuda().wrap_stream(handle) },
                Some(handle) => unsafe { cuda().transient_stream(handle) },
            };
            (stream.unwrap(), handle)
        };
        for (kind, is_freed_first) in
            ["own", "wrapped", "transient"].map(|kind| [(kind, true), (kind, false)]).concat()
        {
            let (pool, (old, handle)) = (Pool::builder(cuda()).limit(4 * MIB).build().unwrap(), new(kind));
            let x = pool.allocate_raw_on(4 * MIB, &old).unwrap();
            stall(&old);
            unsafe { old.fill_raw(x, &[1u8], 4 * MIB) }.unwrap();
            let free = |now: bool| now.then(|| unsafe { pool.free_raw(x.as_ptr()) }.unwrap());
            free(is_freed_first);
            drop(old);
            handle.inspect(|&handle| succeed("cuStreamDestroy_v2", [handle]));
            free(!is_freed_first);
            // The stand-in gives it the old stream's handle.
            let (reborn, _) = new(kind);
            let y = pool.allocate_on(4 * MIB, &reborn).unwrap();
            write(&reborn, &y, 2);
            finish(&reborn);
            finish_all();
            assert_holds(&reborn, &y, 2);
        }
    });
}

#[test]
fn a_host_far_ahead_of_a_slow_stream_waits() {
    on_any_driver(|| {
        let [slow, other] = streams();
        for pool in builders().map(|builder| builder.limit(8 * MIB).build().unwrap()) {
            stall(&slow);
            let step = |value| {
                let buffer = pool.allocate_on(2 * MIB, &other).unwrap();
                write(&other, &buffer, value);
                finish(&other);
                buffer.mark_used_by(&slow);
                Read::queue(&slow, &buffer, value)
            };
            let reads: Vec<_> = (0..100).map(step).collect();
            finish(&slow);
            reads.into_iter().for_each(Read::check);
            assert!(pool.stats().stream_waits > 0 && pool.stats().peak_reserved_bytes == 8 * MIB);
        }
    });
}

#[test]
fn pages_move_only_after_their_stream_has_run() {
    on_any_driver(|| {
        let ([stream], pool) = (streams(), Pool::builder(cuda()).limit(16 * MIB).build().unwrap());
        let [first, kept, third, last] = [(); 4].map(|()| pool.allocate_on(4 * MIB, &stream).unwrap());
        stall(&stream);
        [&first, &kept, &third]
            .into_iter()
            .zip(1..)
            .for_each(|(buffer, value)| write(&stream, buffer, value));
        let reads = [Read::queue(&stream, &first, 1), Read::queue(&stream, &third, 3)];
        drop((first, third));
        let large = pool.allocate_on(8 * MIB, &stream).unwrap();
        write(&stream, &large, 4);
        assert_holds(&stream, &large, 4);
        assert_holds(&stream, &kept, 2);
        reads.into_iter().for_each(Read::check);
        assert_eq!((pool.stats().moved_bytes, last.size()), (8 << 20, 4 * MIB));
    });
}

#[test]
fn a_capture_is_refused_and_left_intact() {
    on_any_driver(|| {
        make_current(0);
        let ([captured, other], [pool, ..]) = (streams(), builders().map(|it| it.build().unwrap()));
        let [own, mut marked] = [&captured, &other].map(|stream| pool.allocate_on(MIB, stream).unwrap());
        marked.mark_used_by(&captured);
        succeed("cuStreamBeginCapture_v2", [captured.handle().addr(), 0]);
        assert!(matches!(pool.allocate_on(MIB, &captured), Err(Error::Capturing)));
        assert!(matches!(captured.fill(&mut marked, 0u8), Err(Error::Capturing)));
        drop((own, marked));
        // The capture is global, and other threads go on.
        let pinned = Pool::builder(Pinned::new().unwrap()).build().unwrap();
        let grow = || {
            [&pool, &pinned].map(|pool| (pool.allocate_on(8 * MIB, &other).map(drop).unwrap(), pool.trim()))
        };
        std::thread::scope(|scope| scope.spawn(grow).join().unwrap());
        let mut graph = 0usize;
        succeed("cuStreamEndCapture", [captured.handle().addr(), (&raw mut graph).expose_provenance()]);
        succeed("cuGraphDestroy", [graph]);
        drop(pool.allocate_on(MIB, &captured).unwrap());
        pool.trim();
        assert_eq!(pool.stats().reserved_bytes, 0);
    });
}

/// The stand-in then says that every event is complete, so the pool orders nothing.
#[test]
fn the_tests_fail_when_the_ordering_is_taken_out() {
    let tests = [
        "ordering::a_stalled_read_sees_the_old_bytes",
        "ordering::merging_keeps_a_stalled_write_away_from_the_next_owner",
        "ordering::a_trim_waits_for_a_stalled_write",
        "ordering::another_stream_gets_the_whole_limit_after_the_first",
        "ordering::a_destroyed_stream_is_never_called_and_its_memory_waits",
        "ordering::a_host_far_ahead_of_a_slow_stream_waits",
        "ordering::pages_move_only_after_their_stream_has_run",
        "random_programs::kernels_never_see_a_wrong_byte",
        "random_programs::transfers_never_see_a_wrong_byte",
    ];
    if is_skipped_on_hardware() {
        return;
    }
    for test in tests {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output = command
            .args([&format!("cuda::{test}"), "--exact"])
            .env("STAND_IN_UNORDERED", "1")
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let is_caught =
            ["a wrong byte", "a stream touched unmapped memory"].iter().any(|cause| text.contains(cause));
        assert!(!output.status.success() && is_caught, "{test}: {text}");
    }
}

/// FSDP frees a side stream's gradients while the optimiser, on the main stream, still reads them.
#[test]
fn an_unmarked_read_of_a_side_streams_block_can_be_expected() {
    on_any_driver(|| {
        let [main, side, third] = streams();
        for (pool, size) in SIZES.into_iter().flat_map(|size| pools(4 * MIB).map(move |pool| (pool, size))) {
            if pool.place().is_host_visible() {
                continue;
            }
            pool.expect_unmarked_uses(&main).unwrap();
            for trims in [false, true] {
                let x = pool.allocate_on(size, &side).unwrap();
                write(&side, &x, 1);
                finish(&side);
                stall(&main);
                let read = Read::queue(&main, &x, 1);
                drop(x);
                if trims {
                    pool.trim();
                }
                // The first request has the side stream's event recorded, and the second finds it done.
                for _ in 0..2 {
                    finish(&side);
                    let y = pool.allocate_on(size, &third).unwrap();
                    write(&third, &y, 2);
                    assert_holds(&third, &y, 2);
                    drop(pool.allocate_on(4 * MIB, &third));
                }
                finish(&main);
                read.check();
                pool.trim();
            }
        }
    });
}
