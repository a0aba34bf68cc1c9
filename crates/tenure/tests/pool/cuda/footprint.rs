//! How much a device's pool holds, and how often it calls the driver.

use std::time::Duration;

use tenure::backend::{Pinned, Simulated};
use tenure::{Buffer, Error, Pool, Stream};
use tenure_formats::trace::{Event, Trace};

use super::driver::{calls, finish, used};
use super::support::*;
use crate::support::{MIB, eventually};

/// Calls that map, unmap, allocate or wait.
fn costly_calls() -> usize {
    calls(&[
        c"cuMemCreate",
        c"cuMemMap",
        c"cuMemUnmap",
        c"cuMemSetAccess",
        c"Alloc",
        c"Free",
        c"Synchronize",
        c"Event",
    ])
}

/// Calls `at_step` with the number of steps that have ended.
pub fn replay(name: &str, scale: usize, pool: &Pool, stream: &Stream, mut at_step: impl FnMut(usize)) {
    let trace =
        Trace::open(format!("{}/../../traces/{name}.csv", env!("CARGO_MANIFEST_DIR")).as_ref()).unwrap();
    let (mut live, mut steps): (Vec<Option<Buffer>>, _) = (trace.blocks.iter().map(|_| None).collect(), 1..);
    for event in trace.events {
        match event {
            Event::Alloc(block) => {
                let size = trace.blocks[block as usize].size as usize * scale;
                live[block as usize] = Some(pool.allocate_on(size, stream).unwrap());
            }
            Event::Free(block) => live[block as usize] = None,
            Event::Step => at_step(steps.next().unwrap()),
        }
    }
}

#[test]
fn a_warm_step_makes_no_costly_call() {
    on_stand_in(&[], || {
        for (name, scale) in
            ["bert_infer_fixed", "resnet50_train"].map(|name| [(name, 1), (name, 7)]).concat()
        {
            let ([stream], pool) = (streams(), Pool::builder(cuda()).decay(None).build().unwrap());
            let mut counts = Vec::new();
            replay(name, scale, &pool, &stream, |step| counts.extend((step >= 3).then(costly_calls)));
            assert!(counts.len() > 1 && counts.iter().all(|&count| count == counts[0]), "{name}: {counts:?}");
        }
    });
}

#[test]
fn a_tight_limit_is_met_by_moving_pages_as_the_simulation_says() {
    on_stand_in(&[], || {
        let (simulated, [stream]) = (Simulated::new(usize::MAX), streams());
        let run = |builder: tenure::PoolBuilder, stream: &Stream, limit: usize| {
            let pool = builder.limit(limit).decay(None).build().unwrap();
            replay("gpt2_train_var", 4, &pool, stream, drop);
            pool.stats()
        };
        let free = run(Pool::builder(cuda()), &stream, usize::MAX);
        let limit = free.peak_live_bytes / 1000 * 1015;
        let tight = run(Pool::builder(cuda()), &stream, limit);
        assert!(free.peak_reserved_bytes > limit && tight.moved_bytes > 0);
        assert_eq!(run(Pool::builder(simulated.clone()), &simulated.stream(), usize::MAX), free);
        assert_eq!(run(Pool::builder(simulated.clone()), &simulated.stream(), limit), tight);
    });
}

#[test]
fn a_pipeline_with_memory_to_spare_never_waits_and_stops_growing() {
    on_stand_in(&[], || {
        let ([upload, compute], [device, _, pinned]) = (streams(), builders().map(|it| it.build().unwrap()));
        let mut reserved = Vec::new();
        for step in 0..40 {
            let mut batch = device.allocate_on(3 * MIB, &upload).unwrap();
            upload.copy(&mut batch, &pinned.zeroed::<u8>(3 * MIB).unwrap()).unwrap();
            compute.copy(&mut device.allocate_on(3 * MIB, &compute).unwrap(), &batch).unwrap();
            if step % 4 == 3 {
                finish(&compute);
            }
            reserved.push(used(0) + used(-1));
        }
        assert_eq!(
            (device.stats().stream_waits, pinned.stats().stream_waits, calls(&[c"EventSynchronize"])),
            (0, 0, 0)
        );
        assert_eq!(reserved[8], reserved[39]);
    });
}

#[test]
fn ever_larger_blocks_on_a_stream_waste_little() {
    let device = Simulated::new(usize::MAX);
    let (stream, pool) = (device.stream(), Pool::builder(device).build().unwrap());
    (1..=4096).fold(None, |_previous, step| Some(pool.allocate_on(step * 100_000, &stream).unwrap()));
    let stats = pool.stats();
    assert!(stats.peak_reserved_bytes <= stats.peak_live_bytes / 10 * 11 + 6 * MIB, "{stats:?}");
}

#[test]
fn pinning_wastes_less_than_a_page() {
    on_any_driver(|| {
        let pool = Pool::builder(Pinned::new().unwrap()).build().unwrap();
        let buffer = pool.allocate(259 * MIB / 2).unwrap();
        let held = if tenure_stand_in::on_hardware() { pool.stats().reserved_bytes } else { used(-1) };
        assert!((buffer.size()..=buffer.size() + 2 * MIB).contains(&held));
    });
}

#[test]
fn a_spike_decays_beside_a_busy_stream_but_not_under_a_stalled_one() {
    on_stand_in(&[], || {
        for builder in builders() {
            let ([stream], pool) =
                (streams(), builder.decay(Some(Duration::from_millis(20))).build().unwrap());
            let kept = pool.allocate_on(MIB, &stream).unwrap();
            write(&stream, &pool.allocate_on(64 * MIB, &stream).unwrap(), 1);
            std::thread::sleep(Duration::from_millis(100));
            assert!(pool.stats().reserved_bytes > 64 * MIB);
            eventually(|| {
                finish(&stream);
                if pool.backend().paging().is_some() {
                    write(&stream, &pool.allocate_on(MIB, &stream).unwrap(), 2);
                }
                pool.stats().reserved_bytes <= 4 * MIB
            });
            drop(kept);
        }
    });
}

#[test]
fn streams_come_and_go_without_end_but_only_so_many_hold_blocks() {
    let device = Simulated::new(usize::MAX);
    let pool = Pool::builder(device.clone()).build().unwrap();
    (0..2000).for_each(|_| drop(pool.allocate_on(MIB, &device.stream()).unwrap()));
    assert!(pool.stats().peak_reserved_bytes <= 4 * MIB);
    let mut held: Vec<_> = (0..240).map(|_| pool.allocate_on(1, &device.stream()).unwrap()).collect();
    assert!(
        matches!(pool.allocate_on(1, &device.stream()), Err(Error::Mismatch(it)) if it.contains("at most 240"))
    );
    held.pop();
    pool.allocate_on(1, &device.stream()).unwrap();
}

#[test]
fn a_trace_names_each_blocks_stream() {
    let (device, file) = (Simulated::new(usize::MAX), tempfile::NamedTempFile::new().unwrap());
    let (pool, [a, b]) = (Pool::builder(device.clone()).build().unwrap(), [device.stream(), device.stream()]);
    let recording = pool.record(file.reopen().unwrap()).unwrap();
    drop((pool.allocate_on(1, &b), pool.allocate(2), pool.allocate_on(3, &a), pool.allocate_on(4, &b)));
    recording.step();
    recording.finish().unwrap();
    let trace = Trace::open(file.path()).unwrap();
    assert_eq!(trace.blocks.iter().map(|block| block.stream).collect::<Vec<_>>(), [1, 0, 2, 1]);
}
