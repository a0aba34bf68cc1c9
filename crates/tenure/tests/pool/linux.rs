//! The host back end, by the kernel's own figures. Each test has a process to itself.
//!
//! AddressSanitizer's shadow memory would be counted too, so those that count do not run under it.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tenure::{Buffer, Pool, PoolBuilder, Registry, Request, Shortage};

use crate::support::{GIB, KIB, MIB, eventually, host_pool, in_own_process, out_of_memory, random_size};

fn status(key: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap().trim();
    value
        .strip_suffix(" kB")
        .map_or_else(|| value.parse().unwrap(), |kib| kib.parse::<usize>().unwrap() * KIB)
}

fn faults() -> i64 {
    let mut usage = unsafe { std::mem::zeroed() };
    unsafe { libc::getrusage(libc::RUSAGE_SELF, &mut usage) };
    usage.ru_minflt
}

fn touched(pool: &Pool, size: usize) -> Buffer {
    let buffer = pool.allocate(size).unwrap();
    (0..size).step_by(4 * KIB).for_each(|offset| unsafe { buffer.address().add(offset).write_volatile(1) });
    buffer
}

/// Runs `child` in a forked process, and returns what waits for its success.
pub fn fork(child: impl FnOnce()) -> impl FnOnce() {
    let process = unsafe { libc::fork() };
    if process == 0 {
        unsafe { libc::alarm(60) };
        let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).is_err();
        unsafe { libc::_exit(failed.into()) };
    }
    move || {
        let mut status = -1;
        unsafe { libc::waitpid(process, &mut status, 0) };
        assert_eq!(status, 0);
    }
}

/// Blocks come and go in a way that needs moves.
fn churn(pool: &Pool, steps: usize, allocate: fn(&Pool, usize) -> Buffer) -> Vec<Option<Buffer>> {
    let mut random = fastrand::Rng::with_seed(4);
    let mut held: Vec<Option<Buffer>> = (0..12).map(|_| None).collect();
    for _ in 0..steps {
        let (place, size) = (&mut held[random.usize(..12)], random.usize(MIB..12 * MIB));
        *place = None;
        *place = Some(allocate(pool, size));
    }
    held
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn a_spike_returns_on_trim_or_by_decay_in_a_loop_or_in_silence() {
    in_own_process(&[], || {
        let pool = PoolBuilder::default().decay(Some(Duration::from_millis(300))).build().unwrap();
        let step = || drop([100, MIB, 7 * MIB, 12 * MIB].map(|size| touched(&pool, size)));
        step();
        let before = status("VmRSS");
        let is_back = || status("VmRSS") <= before + 16 * MIB;
        let spike = || {
            let _blocks = [(); 8].map(|()| touched(&pool, 32 * MIB));
            assert!(!is_back());
        };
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
fn idle_pages_stay_the_parents_own_across_a_fork() {
    in_own_process(&[], || {
        let pool = host_pool();
        let kept = pool.copy_of(&[5u8; 100]).unwrap();
        let pass = || drop([(); 4].map(|()| touched(&pool, 32 * MIB)));
        pass();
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
        let (pool, done) = (host_pool(), AtomicBool::new(false));
        let registry = Registry::new(&pool);
        let _recording = pool.record(std::io::sink()).unwrap();
        let use_all = |size| registry.free(registry.allocate(size).unwrap().as_ptr()).unwrap();
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let (mut random, done) = (fastrand::Rng::with_seed(seed), &done);
                scope.spawn(move || {
                    while !done.load(Relaxed) {
                        use_all(random_size(&mut random, 8 * MIB));
                    }
                });
            }
            let children: Vec<_> =
                (0..200).map(|_| fork(|| ([1, 9000, 5 * MIB].map(use_all), pool.trim()).1)).collect();
            done.store(true, Relaxed);
            children.into_iter().for_each(|wait| wait());
        });
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn it_works_with_little_address_space() {
    in_own_process(&[], || {
        let limit = (status("VmSize") + 600 * MIB) as u64;
        assert_eq!(
            unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: limit, rlim_max: limit }) },
            0
        );
        let pool = PoolBuilder::default().decay(None).build().unwrap();
        churn(&pool, 300, touched);
        let _the_rest_of_the_program = std::hint::black_box(Vec::<u8>::with_capacity(150 * MIB));
        assert!(matches!(out_of_memory(pool.allocate(GIB)).shortage, Shortage::Backend(_)));
        (1..=8).for_each(|step| drop(pool.allocate(Request::new(step * 50 * MIB)).unwrap()));
    });
}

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

fn mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

/// Mappings that were never touched would join up again by themselves.
fn barely_touched(pool: &Pool, size: usize) -> Buffer {
    let buffer = pool.allocate(size).unwrap();
    unsafe { buffer.address().write_volatile(1) };
    buffer
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn endless_moves_leave_a_bounded_number_of_mappings() {
    in_own_process(&[], || {
        let (pool, before) = (PoolBuilder::default().decay(None).build().unwrap(), mappings());
        let _held = churn(&pool, 200_000, barely_touched);
        assert!(pool.stats().backend_moves > 1000, "{:?}", pool.stats());
        assert!(mappings() < before + 200, "{}", mappings() - before);
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn moves_stop_when_the_process_has_half_of_its_mappings() {
    in_own_process(&[], || {
        let most: usize =
            std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
        for index in 0..most.min(1 << 21) / 2 + 100 {
            let access = [libc::PROT_NONE, libc::PROT_READ][index % 2];
            unsafe {
                libc::mmap(std::ptr::null_mut(), 1, access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
            };
        }
        let pool = PoolBuilder::default().decay(None).build().unwrap();
        churn(&pool, 150_000, |pool, size| pool.allocate(size).unwrap());
        assert!(pool.stats().backend_moves < 1000 || most > 1 << 21, "{:?}", pool.stats());
    });
}

#[test]
#[cfg(tenure_asan)]
fn the_sanitizer_sees_which_bytes_are_free() {
    unsafe extern "C" {
        safe fn __asan_address_is_poisoned(address: *const u8) -> i32;
    }
    let pool = host_pool();
    for size in [8, 8 * KIB, 8 * MIB] {
        let buffer = pool.allocate(size).unwrap();
        let address = buffer.address().as_ptr();
        assert_eq!(__asan_address_is_poisoned(address), 0);
        drop(buffer);
        assert_eq!(__asan_address_is_poisoned(address), 1);
    }
}
