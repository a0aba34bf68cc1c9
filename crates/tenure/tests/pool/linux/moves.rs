//! Moving pages, and doing without.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tenure::{Buffer, Pool, PoolBuilder, Request};

use super::process::{churn, faults, mappings, most_mappings, status, touched};
use crate::support::{MIB, host_pool, in_own_process};

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn it_works_without_huge_pages() {
    in_own_process(&[], || {
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0) }, 0);
        assert_lean(&host_pool());
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn it_works_where_moves_are_refused() {
    in_own_process(&[], || {
        let statement = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut filter = [
            statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            statement(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_mremap as u32),
            statement(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            statement(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }, 0);
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) }, 0);
        let pool = host_pool();
        assert_lean(&pool);
        assert_eq!(pool.stats().backend_moves, 0);
    });
}

fn assert_lean(pool: &Pool) {
    let before = status("VmRSS");
    churn(pool, 300, touched);
    assert!(status("VmHWM") - before <= pool.stats().peak_live_bytes / 100 * 103 + 8 * MIB);
}

/// Mappings that were never touched would join up again by themselves. Without the trims, the pool would soon hold
/// enough for every block, and the moves would end.
fn barely_touched(pool: &Pool, size: usize) -> Buffer {
    if pool.stats().allocations.is_multiple_of(100) {
        pool.trim();
    }
    let buffer = pool.allocate(size).unwrap();
    unsafe { buffer.address().write_volatile(1) };
    buffer
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn endless_moves_leave_a_bounded_number_of_mappings() {
    in_own_process(&[], || {
        let (pool, before) = (PoolBuilder::default().decay(None).build().unwrap(), mappings());
        let _held = churn(&pool, 30_000, barely_touched);
        assert!(pool.stats().backend_moves > 1000, "{:?}", pool.stats());
        assert!(mappings() < before + 200, "{}", mappings() - before);
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn moves_stop_when_the_process_has_half_of_its_mappings() {
    in_own_process(&[], || {
        let most = most_mappings();
        for index in 0..most.min(1 << 21) / 2 + 100 {
            let access = [libc::PROT_NONE, libc::PROT_READ][index % 2];
            unsafe {
                libc::mmap(std::ptr::null_mut(), 1, access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
            };
        }
        let pool = PoolBuilder::default().decay(None).build().unwrap();
        churn(&pool, 30_000, barely_touched);
        assert!(pool.stats().backend_moves < 1000 || most > 1 << 21, "{:?}", pool.stats());
    });
}

static SABOTAGE: AtomicBool = AtomicBool::new(false);
static INTRUDER: AtomicUsize = AtomicUsize::new(0);

/// Stands in for the C library's. Once sabotaged, it drops the target, or fails after another thread has
/// mapped it.
#[cfg_attr(not(tenure_asan), unsafe(no_mangle))]
#[cfg_attr(tenure_asan, expect(dead_code))]
unsafe extern "C" fn mremap(
    from: usize,
    bytes: usize,
    new_bytes: usize,
    flags: c_int,
    to: *mut c_void,
) -> isize {
    let call = |flags: c_int, to: *mut c_void| unsafe {
        libc::syscall(libc::SYS_mremap, from, bytes, new_bytes, flags, to) as isize
    };
    if !SABOTAGE.load(Relaxed) {
        return call(flags, to);
    }
    if std::env::var("FAULT").is_ok_and(|fault| fault == "elsewhere") {
        return call(flags & !libc::MREMAP_FIXED, std::ptr::null_mut());
    }
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        libc::mmap(to, bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0).write_bytes(7, bytes);
        *libc::__errno_location() = libc::ENOMEM;
    }
    INTRUDER.store(to.expose_provenance(), Relaxed);
    -1
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn moves_stop_at_their_first_fault_and_overwrite_nothing() {
    for fault in ["elsewhere", "intruder"] {
        in_own_process(&[("FAULT", fault)], || {
            let pool = PoolBuilder::default().decay(None).build().unwrap();
            churn(&pool, 100, touched);
            let moves = pool.stats().backend_moves;
            assert!(moves > 0);
            pool.trim();
            SABOTAGE.store(true, Relaxed);
            churn(&pool, 300, touched);
            assert_eq!(pool.stats().backend_moves, moves);
            drop(pool);
            if fault == "intruder" {
                let theirs = std::ptr::with_exposed_provenance::<u8>(INTRUDER.load(Relaxed));
                assert!(unsafe { std::slice::from_raw_parts(theirs, 2 * MIB) }.iter().all(|&byte| byte == 7));
            }
        });
    }
}

/// Grows a block that cannot grow in place, and checks its contents. Returns how many pages that faulted in.
fn faults_in_growing(pool: &Pool, offset: usize, zeroed: bool) -> i64 {
    let (size, byte) = (40 * MIB + 12_345, |at: usize| (at / 4093) as u8);
    let _before = pool.allocate(offset).unwrap();
    let block = pool.allocate_raw(size).unwrap();
    let _after = pool.allocate(3 * MIB).unwrap();
    (0..size).for_each(|at| unsafe { block.add(at).write(byte(at)) });
    let before = faults();
    let grown =
        unsafe { pool.reallocate_raw(block.as_ptr(), Request::new(2 * size).zeroed(zeroed)) }.unwrap();
    let faults = faults() - before;
    assert_ne!(grown, block);
    assert!((0..size).all(|at| unsafe { grown.add(at).read() } == byte(at)));
    assert!(!zeroed || (size..2 * size).all(|at| unsafe { grown.add(at).read() } == 0));
    unsafe { pool.free_raw(grown.as_ptr()) }.unwrap();
    pool.trim();
    faults
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn a_block_that_outgrows_its_place_takes_its_pages_along() {
    for fault in ["", "elsewhere"] {
        in_own_process(&[("FAULT", fault)], || {
            let pool = PoolBuilder::default().huge_pages(false).build().unwrap();
            for (offset, zeroed) in [(4 * MIB, false), (3 * MIB + 4160, false), (MIB / 3, true)] {
                // A copy would fault in ten thousand.
                assert!(faults_in_growing(&pool, offset, zeroed) < 1500);
            }
            SABOTAGE.store(!fault.is_empty(), Relaxed);
            faults_in_growing(&pool, 5 * MIB, false);
        });
    }
}
