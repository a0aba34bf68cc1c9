//! Addresses and mappings, which the rest of the process needs too.

use std::hint::black_box;

use tenure::{PoolBuilder, Request, Shortage};

use super::process::{churn, mappings, most_mappings, status, touched};
use crate::support::{GIB, KIB, MIB, eventually, host_pool, in_own_process, out_of_memory};

/// Leaves this many more bytes under `ulimit -v` or `-d`.
fn leave(kind: &str, bytes: usize) {
    let resource = if kind == "VmSize" { libc::RLIMIT_AS } else { libc::RLIMIT_DATA };
    let limit = (status(kind) + bytes) as u64;
    assert_eq!(unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit, rlim_max: limit }) }, 0);
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn it_works_with_little_address_space() {
    in_own_process(&[], || {
        leave("VmSize", 600 * MIB);
        let pool = PoolBuilder::default().decay(None).build().unwrap();
        churn(&pool, 300, touched);
        let _the_rest_of_the_program = std::hint::black_box(Vec::<u8>::with_capacity(150 * MIB));
        assert!(matches!(out_of_memory(pool.allocate(GIB)).shortage, Shortage::Backend(_)));
        (1..=8).for_each(|step| drop(pool.allocate(Request::new(step * 50 * MIB)).unwrap()));
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn nearly_all_of_a_limit_can_be_allocated_and_then_used_by_others() {
    for kind in ["VmSize", "VmData"] {
        in_own_process(&[("KIND", kind)], || {
            leave(kind, GIB);
            let pool = host_pool();
            for _ in 0..3 {
                let blocks: Vec<_> = std::iter::from_fn(|| pool.allocate(33 * MIB).ok()).collect();
                assert!(blocks.len() >= 30, "{}", blocks.len());
            }
            black_box(&mut Vec::<u8>::new()).try_reserve(980 * MIB).unwrap();
            let keep = |size| (pool.allocate(size * MIB).unwrap(), pool.allocate(400 * KIB).unwrap()).1;
            let _kept: Vec<_> = (20..900).step_by(17).map(keep).collect();
        });
    }
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn addresses_follow_use_and_a_later_limit() {
    in_own_process(&[], || {
        let before = status("VmSize");
        let pool = PoolBuilder::default().decay(None).build().unwrap();
        let _kept = [pool.allocate(80).unwrap(), (pool.allocate(GIB), pool.allocate(MIB).unwrap()).1];
        assert!(status("VmSize") <= before + 20 * MIB);
        let pool = host_pool();
        (0..2).for_each(|_| drop(pool.allocate(500 * MIB).unwrap()));
        leave("VmSize", 100 * MIB);
        eventually(|| black_box(&mut Vec::<u8>::new()).try_reserve(480 * MIB).is_ok());
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn gaps_between_live_blocks_leave_half_of_the_mappings() {
    in_own_process(&[], || {
        let pool = PoolBuilder::default().decay(None).build().unwrap();
        let pairs: Vec<_> = (0..34_000)
            .map_while(|_| pool.allocate(200 * KIB).ok().zip(pool.allocate(4 * MIB).ok()))
            .collect();
        if pairs.len() < 34_000 {
            return eprintln!("SKIPPED: the system does not overcommit");
        }
        let _live: Vec<_> = pairs.into_iter().map(|(live, _gap)| live).collect();
        pool.trim();
        assert!(mappings() < most_mappings() / 2, "{}", mappings());
        std::thread::spawn(|| {}).join().unwrap();
    });
}

#[test]
fn a_mapping_among_the_pools_addresses_is_left_alone() {
    in_own_process(&[], || {
        let pool = host_pool();
        let first = touched(&pool, 2 * MIB);
        let wanted = first.address().as_ptr().wrapping_add(7 * MIB);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let theirs =
            unsafe { libc::mmap(wanted.cast(), MIB, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) }
                .cast::<u8>();
        assert_eq!(theirs, wanted);
        unsafe { theirs.write_bytes(7, MIB) };
        drop((first, churn(&pool, 100, touched), pool));
        assert!(unsafe { std::slice::from_raw_parts(theirs, MIB) }.iter().all(|&byte| byte == 7));
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn a_refused_request_leaves_no_addresses_behind() {
    in_own_process(&[], || {
        let pool = PoolBuilder::default().decay(None).build().unwrap();
        leave("VmData", GIB);
        let before = status("VmSize");
        out_of_memory(pool.allocate(Request::new(8000 * GIB).dense(true)));
        let _next = touched(&pool, MIB);
        assert!(status("VmSize") <= before + 64 * MIB);
    });
}
