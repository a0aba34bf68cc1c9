//! Missing drivers, full and failing devices, and drops in awkward places.

use std::cell::RefCell;

use tenure::backend::{Cuda, Pinned};
use tenure::{Buffer, Error, Manager, Place, Pool, Request, Shortage};

use super::driver::*;
use super::support::*;
use crate::linux::fork;
use crate::support::{MIB, in_own_process, out_of_memory};

fn refusals() -> [String; 3] {
    let pools = [Place::Device(0), Place::Pinned].map(|place| Manager::global().pool(place).map(drop));
    let [device, pinned] = pools.map(|pool| pool.unwrap_err().to_string());
    [device, pinned, Cuda::new(0).unwrap_err().to_string()]
}

#[test]
fn the_error_says_what_is_missing() {
    let cases = [
        ("STAND_IN_DEVICES", "0", "no CUDA device: the driver finds none"),
        ("STAND_IN_VERSION", "11080", "too old: it supports CUDA 11.8, and 12.0 is needed"),
        ("STAND_IN_INIT", "34", "no CUDA driver: \"libcuda.so.1\" is the toolkit's stub"),
        ("STAND_IN_INIT", "803", "no CUDA driver: cuInit gave an unknown error (803)"),
    ];
    for (name, value, cause) in cases {
        on_stand_in(&[(name, value)], || {
            assert!(refusals().iter().all(|it| it.contains(cause)), "{:?}", refusals())
        });
    }
    on_stand_in(&[], || {
        assert_eq!(Cuda::device_count().unwrap(), 3);
        for number in [3, 64, u32::MAX] {
            assert!(matches!(Cuda::new(number), Err(Error::NoDevice { count: 3, .. })));
        }
    });
}

#[test]
fn the_error_names_a_library_that_does_not_load() {
    if is_skipped_on_hardware() {
        return;
    }
    // Where a driver is installed, only a broken library can stand before it.
    let folder = std::path::Path::new(SCRATCH).join("broken-driver");
    std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(folder.join("libcuda.so.1"), "")).unwrap();
    in_own_process(&[("LD_LIBRARY_PATH", folder.to_str().unwrap())], || {
        assert!(
            refusals().iter().all(|it| it.starts_with("no CUDA driver: ") && it.contains("libcuda.so.1"))
        );
    });
}

#[test]
fn a_full_device_is_an_error_and_the_pool_goes_on() {
    on_stand_in(
        &[("STAND_IN_BYTES", "33554432"), ("TENURE_DEVICE_LIMIT", "1GiB"), ("TENURE_LIMIT", "1MiB")],
        || {
            assert_eq!(Manager::global().pool(Place::Device(0)).unwrap().limit(), Some(1 << 30));
            assert_eq!(Manager::global().pool(Place::Pinned).unwrap().limit(), None);
            let [stream] = streams();
            for builder in builders() {
                let pool = builder.build().unwrap();
                let mut blocks: Vec<_> = (0..8).map(|_| pool.allocate_on(4 * MIB, &stream).ok()).collect();
                for size in [MIB, 1 << 45] {
                    let report = out_of_memory(pool.allocate_on(size, &stream));
                    assert!(matches!(report.shortage, Shortage::Backend(_)) && report.live_bytes == 32 * MIB);
                }
                blocks.iter_mut().step_by(2).for_each(|block| write(&stream, &block.take().unwrap(), 1));
                let (mut large, mut values) =
                    (pool.allocate_on(16 * MIB, &stream).unwrap(), vec![0u8; 16 * MIB]);
                stream.fill(&mut large, 2u8).unwrap();
                large.download(&mut values).unwrap();
                assert!(values.iter().all(|&value| value == 2));
            }
        },
    );
}

#[test]
fn a_failure_of_any_call_loses_nothing() {
    fn program(pool: &Pool) -> tenure::Result<()> {
        let [a, b] = [cuda().stream()?, cuda().stream()?];
        let mut blocks = Vec::new();
        for (size, stream) in [(2 * MIB, &a), (2 * MIB, &b), (2 * MIB, &a), (100, &b)] {
            blocks.push(pool.allocate_on(Request::new(size).zeroed(true), stream)?);
        }
        b.fill(&mut blocks[0], 1u8)?;
        b.fill(&mut blocks[1], 2u8)?;
        drop((blocks.remove(2), blocks.remove(0)));
        a.fill(&mut pool.allocate_on(4 * MIB, &a)?, 3u8)?;
        let mut values = vec![0u8; 2 * MIB];
        blocks[0].download(&mut values).map(|()| assert!(values == [2; 2 * MIB]))
    }
    on_stand_in(&[], || {
        for builder in builders() {
            for successes in 0.. {
                let pool = builder.clone().limit(8 * MIB).build().unwrap();
                call("stand_in_fail_after", [successes]);
                let outcome = program(&pool);
                let never_failed = call("stand_in_fail_after", [usize::MAX]) as u8 == 1;
                assert!(outcome.is_ok() || !never_failed);
                pool.trim();
                program(&pool).unwrap();
                drop(pool);
                finish_all();
                assert_eq!((used(0), used(-1)), (0, 0));
                if never_failed {
                    assert!(successes > 20);
                    break;
                }
            }
        }
        // The default stream keeps its last event.
        assert!(call("stand_in_objects", []) <= 1);
    });
}

#[test]
fn another_device_than_the_current_uses_its_own_pool_and_context() {
    on_stand_in(&[], || {
        let (current, pool) = (make_current(0), Manager::global().pool(Place::Device(1)).unwrap());
        let stream = Cuda::new(1).unwrap().stream().unwrap();
        let buffer = pool.allocate_on(Request::new(3 * MIB).zeroed(true), &stream).unwrap();
        assert_eq!((buffer.place(), used(0), used(1)), (Place::Device(1), 0, 4 * MIB));
        drop(buffer);
        pool.trim();
        assert_eq!((used(1), current_context()), (0, current));
    });
}

#[test]
fn a_peer_that_is_refused_gets_an_error_when_it_needs_the_memory() {
    for is_refused_from_the_start in [true, false] {
        let case = is_refused_from_the_start.to_string();
        on_stand_in(&[("CASE", &case)], || {
            let (pool, refuse) =
                (Pool::builder(cuda()).build().unwrap(), |on| call("stand_in_refuse_peers", [on]));
            let _early = pool.allocate(MIB).unwrap();
            refuse(is_refused_from_the_start.into());
            let peer = Cuda::new(1).unwrap().stream().unwrap();
            refuse(1);
            let buffer = pool.zeroed::<u8>(8 * MIB).unwrap().into_shared();
            for refusal in [peer.acquire(&buffer), cuda().enable_peer_access(1)] {
                assert!(refusal.unwrap_err().to_string().contains("device 1 is refused access to device 0"));
            }
            assert!(cuda().enable_peer_access(2).unwrap_err().to_string().contains("no peer"));

            refuse(0);
            peer.acquire(&buffer).unwrap();
            assert_holds(&peer, &buffer.into_unique().unwrap(), 0);
            refuse(1);
            assert!(matches!(out_of_memory(pool.allocate(64 * MIB)).shortage, Shortage::Backend(_)));
        });
    }
}

/// Buffers of each kind, with work pending, that have outlived their pools and their stream.
fn orphans() -> Vec<Buffer> {
    let [stream, other] = streams();
    let orphan = |builder: tenure::PoolBuilder| {
        let mut buffer = builder.build().unwrap().allocate_on(3 * MIB, &stream).unwrap();
        other.fill(&mut buffer, 1u8).map(|()| buffer).unwrap()
    };
    builders().map(orphan).into()
}

#[test]
fn drops_work_on_a_new_thread_and_under_another_context() {
    on_stand_in(&[], || {
        let (first, second) = (orphans(), orphans());
        std::thread::spawn(|| (drop(first), assert_eq!(current_context(), 0))).join().unwrap();
        let context = make_current(1);
        drop(second);
        finish_all();
        assert_eq!((current_context(), used(0), used(-1)), (context, 0, 0));
    });
}

#[test]
fn after_a_device_fault_calls_fail_and_drops_are_quiet() {
    on_stand_in(&[], || {
        let (buffers, [stream], context) = (orphans(), streams(), make_current(1));
        let pool = Manager::global().pool(Place::Device(0)).unwrap();
        call("stand_in_fault", []);
        let errors = [
            pool.allocate_on(1, &stream).map(drop),
            pool.allocate(1).map(drop),
            buffers[2].as_slice::<u8>().map(drop),
        ];
        assert!(
            errors.iter().all(|it| it
                .as_ref()
                .unwrap_err()
                .to_string()
                .contains("CUDA_ERROR_ILLEGAL_ADDRESS"))
        );
        drop((buffers, stream));
        pool.trim();
        assert_eq!(current_context(), context);
    });
}

#[test]
fn drops_at_exit_are_quiet() {
    static LAST: std::sync::Mutex<Vec<Buffer>> = std::sync::Mutex::new(Vec::new());
    thread_local!(static KEPT: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) });
    extern "C" fn drop_last() {
        LAST.lock().unwrap().clear();
    }
    on_stand_in(&[], || {
        // Registered first, so it runs after the driver has shut down.
        unsafe { libc::atexit(drop_last) };
        *LAST.lock().unwrap() = orphans();
        KEPT.set(orphans());
    });
}

#[test]
fn a_forked_child_never_calls_the_driver_or_touches_pinned_memory() {
    on_any_driver(|| {
        let (mut buffers, [stream]) = (orphans(), streams());
        let pools = builders().map(|builder| builder.build().unwrap());
        pools.iter().for_each(|pool| drop((pool.allocate(MIB), pool.allocate_on(MIB, &stream))));
        let mut idle = pools[2].zeroed::<u8>(100).unwrap();
        let lent = pools[2].zeroed::<u8>(100).unwrap();
        let mut adopted = unsafe { Buffer::from_raw_parts(lent.address(), 100, Place::Pinned, lent) };
        fork(|| {
            let is_refused =
                |result: tenure::Result<()>| assert!(result.unwrap_err().to_string().contains("forked"));
            for pool in &pools {
                is_refused(pool.allocate(MIB).map(drop));
                is_refused(pool.allocate_on(MIB, &stream).map(drop));
                pool.trim();
            }
            is_refused(idle.as_slice::<u8>().map(drop));
            is_refused(idle.zero());
            is_refused(adopted.set_all(1u8));
            is_refused(buffers[0].set_all(0u8));
            is_refused(Pinned::new().map(drop));
            buffers.clear();
            drop(unsafe { (std::ptr::read(&pools), std::ptr::read(&stream), std::ptr::read(&idle)) });
        })();
        assert_eq!(buffers[2].as_slice::<u8>().unwrap()[0], 1);
        pools[2].zeroed::<u8>(MIB).unwrap();
    });
}
