//! One thread's waits, trims and shortages do no harm to another's calls or captures.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::scope;

use tenure::{Error, Pool, Stream};

use super::driver::*;
use super::support::*;
use crate::support::{MIB, eventually, out_of_memory};

/// Stalls a stream until it is opened. The stand-in reaches it only when a thread waits for the stream.
#[derive(Default)]
struct Gate {
    has_waiter: AtomicBool,
    is_open: AtomicBool,
}

impl Gate {
    fn on(stream: &Stream) -> Arc<Self> {
        Self::new("cuLaunchHostFunc", stream.handle().addr())
    }

    /// Stalls the next call of one of the driver's functions instead.
    fn before(function: &CStr) -> Arc<Self> {
        Self::new("stand_in_before", function.as_ptr().expose_provenance())
    }

    fn new(function: &str, place: usize) -> Arc<Self> {
        #[expect(clippy::redundant_allocation, reason = "a box is what C's pointer may own")]
        extern "C" fn pass(gate: Box<Arc<Gate>>) {
            gate.has_waiter.store(true, SeqCst);
            eventually(|| gate.is_open.load(SeqCst));
        }
        let gate = Arc::<Self>::default();
        let owned = Box::into_raw(Box::new(gate.clone()));
        call(function, [place, (pass as *const ()).addr(), owned.expose_provenance()]);
        gate
    }

    /// Calls `meanwhile` once `waiter` is stuck here.
    fn hold(&self, waiter: impl FnOnce() + Send, meanwhile: impl FnOnce()) {
        self.has_waiter.store(false, SeqCst);
        scope(|scope| {
            scope.spawn(waiter);
            eventually(|| self.has_waiter.load(SeqCst));
            meanwhile();
            self.is_open.store(true, SeqCst);
        });
    }
}

#[test]
fn a_thread_that_waits_under_pressure_blocks_no_other() {
    on_stand_in(&[], || {
        let waits: [fn(&Pool); 3] = [
            |pool| drop(pool.allocate(12 * MIB).unwrap()),
            Pool::trim,
            |pool| pool.set_limit(Some(12 * MIB)).unwrap(),
        ];
        for (builder, wait) in builders()[..2].iter().flat_map(|builder| waits.map(|wait| (builder, wait))) {
            let ([stalled, other], pool) = (streams(), builder.clone().limit(20 * MIB).build().unwrap());
            let [early, late] = [(); 2].map(|()| pool.allocate_on(MIB, &stalled).unwrap());
            let (large, gate) = (pool.allocate_on(14 * MIB, &stalled).unwrap(), Gate::on(&stalled));
            write(&stalled, &large, 1);
            drop((large, early));
            gate.hold(
                || wait(&pool),
                || {
                    // These frees come after the fence that is being waited for.
                    drop(late);
                    for stream in [&stalled, &other, &stalled] {
                        write(stream, &pool.allocate_on(100_000, stream).unwrap(), 2);
                    }
                    assert_eq!(pool.stats().live_bytes, 0);
                },
            );
        }
    });
}

#[test]
fn a_thread_that_maps_or_unmaps_pages_blocks_no_other() {
    on_stand_in(&[], || {
        type Action = fn(&Pool);
        let grow: Action = |pool| drop(pool.allocate(14 * MIB).unwrap());
        let actions: [(&CStr, usize, Action); 5] = [
            (c"cuMemCreate", usize::MAX, grow),
            (c"cuMemMap", usize::MAX, grow),
            // At the limit, pages move.
            (c"cuMemUnmap", 24 * MIB, grow),
            (c"cuMemUnmap", usize::MAX, Pool::trim),
            (c"cuMemUnmap", usize::MAX, |pool| pool.set_limit(Some(12 * MIB)).unwrap()),
        ];
        for (function, limit, action) in actions {
            let ([stream], pool) = (streams(), Pool::builder(cuda()).limit(limit).build().unwrap());
            let [idle, kept, spare] = [8, 2, 2].map(|size| pool.allocate(size * MIB).unwrap());
            let last = pool.allocate(2 * MIB).unwrap();
            drop(idle);
            Gate::before(function).hold(
                || action(&pool),
                || {
                    drop(spare);
                    for size in [100, MIB] {
                        let buffer = pool.allocate_on(size, &stream).unwrap();
                        write(&stream, &buffer, 2);
                        finish(&stream);
                    }
                    assert_eq!(pool.stats().live_bytes, kept.size() + last.size());
                },
            );
            assert_eq!(pool.stats().reserved_bytes, used(0));
        }
    });
}

#[test]
fn threads_that_grow_trim_and_fail_at_once_get_only_mapped_memory() {
    on_stand_in(&[("STAND_IN_BYTES", "201326592"), ("STAND_IN_HOLLOW", "1")], || {
        let builder = Pool::builder(cuda());
        for builder in [builder.clone(), builder.clone().limit(96 * MIB), builder.cache_limit(8 * MIB)] {
            let pool = builder.build().unwrap();
            let churn = |seed| {
                let (mut random, [stream], mut live) =
                    (fastrand::Rng::with_seed(seed), streams(), Vec::new());
                for _ in 0..100 {
                    match random.u8(..20) {
                        0 => pool.trim(),
                        1..9 if !live.is_empty() => drop(live.swap_remove(random.usize(..live.len()))),
                        _ => {
                            let size = 40e6f64.powf(random.f64().sqrt().sqrt()) as usize;
                            live.extend(pool.allocate_on(size, &stream).inspect(|it| write(&stream, it, 1)));
                        }
                    }
                }
            };
            scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || churn(seed)))));
            assert_eq!(pool.stats().reserved_bytes, used(0));
            pool.trim();
            assert_eq!((pool.stats().reserved_bytes, used(0)), (0, 0));
        }
    });
}

#[test]
fn a_trim_finishes_what_was_freed_before_it_though_the_stream_stays_busy() {
    on_stand_in(&[], || {
        let ([stream], pool) = (streams(), Pool::builder(cuda()).build().unwrap());
        let (kept, large) =
            (pool.allocate_on(2 * MIB, &stream).unwrap(), pool.allocate_on(64 * MIB, &stream));
        let first = Gate::on(&stream);
        drop(large);
        let mut second = None;
        scope(|scope| {
            scope.spawn(|| pool.trim());
            eventually(|| first.has_waiter.load(SeqCst));
            let second = second.insert(Gate::on(&stream));
            drop(kept);
            first.is_open.store(true, SeqCst);
            eventually(|| second.has_waiter.load(SeqCst));
            // The large block is idle by now, so a request with no stream gets it without a wait.
            let reserved = pool.stats().reserved_bytes;
            drop(pool.allocate(64 * MIB).unwrap());
            assert_eq!(pool.stats().reserved_bytes, reserved);
            second.is_open.store(true, SeqCst);
        });
        assert_eq!(pool.stats().reserved_bytes, 0);
    });
}

#[test]
fn a_free_never_waits_even_past_the_cache_limit() {
    on_stand_in(&[], || {
        for builder in builders() {
            let ([a, b], pool) = (streams(), builder.cache_limit(2 * MIB).decay(None).build().unwrap());
            let [x, y, last] = [16 * MIB, 16 * MIB, 1].map(|size| pool.allocate_on(size, &a).unwrap());
            y.mark_used_by(&b);
            [(&a, &x), (&b, &y)].into_iter().for_each(|(stream, buffer)| write(stream, buffer, 1));
            let before = calls(&[c"Synchronize"]);
            drop((x, y));
            assert_eq!(calls(&[c"Synchronize"]), before);
            assert!(pool.stats().reserved_bytes > 32 * MIB);
            // A later call finds that the streams have moved on.
            finish_all();
            drop(last);
            drop(pool.allocate_on(MIB, &b).unwrap());
            assert!(pool.stats().reserved_bytes <= 6 * MIB, "{:?}", pool.stats());
        }
    });
}

fn foreign_stream() -> *mut c_void {
    ptr::with_exposed_provenance_mut(get("cuStreamCreate", [1]))
}

/// Runs an action on another thread during a global capture, which must stay intact.
fn during_a_capture(handle: *mut c_void, action: impl FnOnce() + Send) {
    succeed("cuStreamBeginCapture_v2", [handle.addr(), 0]);
    scope(|scope| drop(scope.spawn(action)));
    let mut graph = 0usize;
    succeed("cuStreamEndCapture", [handle.addr(), (&raw mut graph).expose_provenance()]);
    succeed("cuGraphDestroy", [graph]);
}

#[test]
fn a_trim_and_a_shortage_leave_a_capture_that_tenure_cannot_see_intact() {
    on_any_driver(|| {
        make_current(0);
        let [own] = streams();
        let transient = unsafe { cuda().transient_stream(foreign_stream()) }.unwrap();
        let pool = Pool::builder(cuda()).limit(16 * MIB).build().unwrap();
        let dirty = || {
            let buffers =
                [&own, &transient, &transient].map(|stream| pool.allocate_on(4 * MIB, stream).unwrap());
            buffers[2].mark_used_by(&own);
            stall(&transient);
            write(&transient, &buffers[1], 1);
        };
        dirty();
        during_a_capture(foreign_stream(), || pool.trim());
        assert_eq!(pool.stats().reserved_bytes, 0);
        dirty();
        during_a_capture(foreign_stream(), || drop(pool.allocate(16 * MIB).unwrap()));
    });
}

#[test]
fn memory_that_needs_a_wait_for_the_device_waits_for_the_end_of_a_capture() {
    on_any_driver(|| {
        make_current(0);
        let ([captured], pool) = (streams(), Pool::builder(cuda()).limit(16 * MIB).build().unwrap());
        let transient = unsafe { cuda().transient_stream(foreign_stream()) }.unwrap();
        unsafe { pool.free_raw(pool.allocate_raw_on(8 * MIB, &transient).unwrap().as_ptr()) }.unwrap();
        during_a_capture(captured.handle(), || {
            pool.trim();
            out_of_memory(pool.allocate(16 * MIB));
        });
        pool.allocate(16 * MIB).unwrap();
    });
}

#[test]
fn a_transient_stream_is_refused_during_its_capture() {
    on_any_driver(|| {
        make_current(0);
        let handle = foreign_stream().expose_provenance();
        during_a_capture(ptr::with_exposed_provenance_mut(handle), || {
            let stream = unsafe { cuda().transient_stream(ptr::with_exposed_provenance_mut(handle)) };
            assert!(matches!(stream, Err(Error::Capturing)));
        });
    });
}
