//! Pools with a size for the job.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

use tenure::backend::Heap;
use tenure::{Buffer, Error, Pool, PoolBuilder, Request, Shortage};

use super::process::{fork, status};
use crate::support::{KIB, MIB, eventually, in_own_process};

const RAM: usize = 96 * MIB;
const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");

fn with_pool(test: impl FnOnce(Pool)) {
    in_own_process(&[], || test(PoolBuilder::default().ram(RAM).spill_dir(FOLDER).build().unwrap()));
}

fn filled(pool: &Pool, size: usize, value: u8) -> Buffer {
    let mut buffer = pool.allocate(size).unwrap();
    buffer.fill(value).unwrap();
    buffer
}

fn holds(buffer: &Buffer, value: u8) -> bool {
    buffer.as_slice::<u8>().unwrap().iter().step_by(1021).all(|&byte| byte == value)
}

/// Twice the size. The first are made while the job still fits.
fn many(pool: &Pool) -> Vec<Buffer> {
    (1..=16).map(|value| filled(pool, 12 * MIB + 100, value)).collect()
}

fn all_hold(buffers: &[Buffer]) -> bool {
    buffers.iter().zip(1..).all(|(buffer, value)| holds(buffer, value))
}

fn spill_files() -> Vec<std::fs::Metadata> {
    let links = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let ours = links.filter(|link| link.read_link().is_ok_and(|target| target.starts_with(FOLDER)));
    ours.filter_map(|link| link.metadata().ok()).collect()
}

fn disk_bytes() -> usize {
    spill_files().iter().map(|file| file.blocks() as usize * 512).sum()
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn a_job_that_fits_makes_no_file() {
    with_pool(|pool| {
        (0..20).for_each(|_| drop([filled(&pool, 30 * MIB, 1), filled(&pool, 20 * MIB, 2)]));
        assert!(spill_files().is_empty());
        assert_eq!(pool.spill_stats().unwrap().written_bytes, 0);
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn blocks_keep_their_bytes_and_their_figures_on_disk() {
    with_pool(|pool| {
        let mut buffers = many(&pool);
        let large = filled(&pool, 2 * RAM, 77);
        let small: Vec<_> = (1..=100).map(|value| filled(&pool, 300 * KIB + 1, value)).collect();
        assert!(all_hold(&buffers) && holds(&large, 77) && all_hold(&small));
        assert!(status("RssAnon") < RAM / 2, "the first blocks have moved to the file too");
        let live = buffers.iter().chain(&small).chain([&large]).map(Buffer::size).sum::<usize>();
        assert_eq!((pool.stats().live_bytes, pool.stats().live_blocks), (live, 117));
        assert_eq!(pool.size_of(large.address().as_ptr()), Some(2 * RAM));
        let [file] = &spill_files()[..] else { panic!("there is one file") };
        assert_eq!((file.nlink(), file.permissions().mode() & 0o777), (0, 0o600));

        for buffer in buffers.iter_mut().step_by(5) {
            buffer.zero().unwrap();
            assert!(holds(buffer, 0));
        }
        drop((buffers, small, large));
        assert_eq!(pool.stats().live_bytes, 0);
        for size in [200 * KIB, 3 * MIB, 40 * MIB, 2 * RAM] {
            assert!(holds(&pool.allocate(Request::new(size).zeroed(true)).unwrap(), 0));
        }
        drop(pool);
        eventually(|| spill_files().is_empty());
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn what_has_not_changed_is_not_written_again_and_a_loop_keeps_what_it_needs_first() {
    with_pool(|pool| {
        let buffers: Vec<_> = (1..=10).map(|value| filled(&pool, 12 * MIB, value)).collect();
        let pass = || {
            let before = pool.spill_stats().unwrap();
            for (buffer, value) in buffers.iter().zip(1..) {
                assert!(holds(buffer, value));
                std::thread::sleep(Duration::from_millis(25));
            }
            let after = pool.spill_stats().unwrap();
            (after.written_bytes - before.written_bytes, after.read_bytes - before.read_bytes)
        };
        let passes: Vec<_> = (0..12).map(|_| pass()).collect();
        assert!(passes.iter().map(|it| it.0).sum::<u64>() <= 130 << 20, "{passes:?}");
        // Evicting what was used longest ago would read all of it on each pass.
        assert!(passes[4..].iter().any(|it| (1..105 << 20).contains(&it.1)), "{passes:?}");
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn a_block_grows_and_shrinks_wherever_it_lies() {
    with_pool(|pool| unsafe {
        let (mut block, mut size) = (pool.allocate_raw(KIB).unwrap(), KIB);
        block.write_bytes(9, size);
        while size < 2 * RAM {
            let grown = size + size / 3;
            block = pool.reallocate_raw(block.as_ptr(), Request::new(grown).zeroed(true)).unwrap();
            assert_eq!(
                [0, size / 2, size - 1, size, grown - 1].map(|at| block.add(at).read()),
                [9, 9, 9, 0, 0]
            );
            block.add(size).write_bytes(9, grown - size);
            size = grown;
            assert_eq!(pool.size_of(block.as_ptr()), Some(size));
        }
        block = pool.reallocate_raw(block.as_ptr(), MIB).unwrap();
        assert_eq!((block.add(MIB - 1).read(), pool.stats().live_bytes), (9, MIB));
        pool.free_raw(block.as_ptr()).unwrap();
        assert!(pool.free_raw(block.as_ptr()).is_err());
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn forks_see_none_of_each_others_writes_and_leave_no_room_taken() {
    with_pool(|pool| {
        let mut kept = Vec::new();
        for _ in 0..3 {
            let mut buffers = many(&pool);
            kept.push(filled(&pool, 4 * MIB, 5));
            let wait = fork(|| {
                assert!(all_hold(&buffers));
                buffers.iter_mut().step_by(3).for_each(|buffer| _ = buffer.fill(200u8).unwrap());
                assert!(holds(&buffers[0], 200) && holds(&buffers[1], 2));
            });
            buffers[1].fill(100u8).unwrap();
            buffers[14].fill(100u8).unwrap();
            drop(buffers.pop());
            wait();
            assert!(
                holds(&buffers[0], 1)
                    && holds(&buffers[1], 100)
                    && holds(&buffers[14], 100)
                    && holds(&buffers[12], 13)
            );
        }
        assert!(kept.iter().all(|buffer| holds(buffer, 5)));
        eventually(|| disk_bytes() < 150 * MIB);
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn protected_and_locked_pages_stay_so() {
    with_pool(|pool| {
        let access = |buffer: &Buffer| {
            let (maps, address) =
                (std::fs::read_to_string("/proc/self/maps").unwrap(), buffer.address().addr().get());
            maps.lines().find_map(|line| {
                Some(line.strip_prefix(&format!("{address:x}-"))?.split(' ').nth(1)?[..3].to_owned())
            })
        };
        let protected = || {
            let mut buffer = pool.allocate(Request::new(4 * MIB).align(2 * MIB)).unwrap();
            buffer.fill(3u8).unwrap();
            assert_eq!(
                unsafe { libc::mprotect(buffer.address().as_ptr().cast(), 4 * MIB, libc::PROT_READ) },
                0
            );
            std::mem::ManuallyDrop::new(buffer)
        };
        let (early, locked) = (protected(), filled(&pool, 6 * MIB, 4));
        let is_locked = unsafe { libc::mlock(locked.address().as_ptr().cast(), 6 * MIB) } == 0;
        let (buffers, late) = (many(&pool), protected());
        fork(|| assert!(holds(&late, 3)))();
        assert!(all_hold(&buffers) && holds(&early, 3) && holds(&late, 3) && holds(&locked, 4));
        assert_eq!([access(&early), access(&late)], [Some("r--".to_owned()), Some("r--".to_owned())]);
        assert!(!is_locked || status("VmLck") >= 6 * MIB);
    });
}

#[test]
#[cfg_attr(tenure_asan, ignore)]
fn a_shortage_names_its_cause_and_the_pool_goes_on() {
    with_pool(|pool| {
        let shortage = |size: usize| match pool.allocate(size) {
            Err(Error::OutOfMemory(error)) => Some(error.shortage),
            _ => None,
        };
        let (buffers, heap) = (many(&pool), std::hint::black_box(vec![1u8; RAM]));
        eventually(
            || matches!(shortage(MIB), Some(Shortage::Ram { size: RAM, least, .. }) if (RAM..RAM + 64 * MIB).contains(&least)),
        );
        drop(heap);
        assert!(shortage(MIB).is_none());

        let limit = libc::rlimit { rlim_cur: 400 << 20, rlim_max: 400 << 20 };
        unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
        assert!(
            matches!(shortage(400 * MIB), Some(Shortage::Disk(error)) if error.to_string().contains(FOLDER))
        );
        assert!(shortage(100 * MIB).is_none() && all_hold(&buffers));
    });
}

#[test]
fn bad_settings_are_refused() {
    in_own_process(&[], || {
        let refusal = |builder: PoolBuilder| builder.build().unwrap_err().to_string();
        let builder = || PoolBuilder::default().ram(1 << 40);
        assert!(refusal(PoolBuilder::default().ram(512)).contains("is a unit missing?"));
        assert!(refusal(Pool::builder(Heap::new()).ram(RAM)).contains("only the Linux host back end"));
        assert!(refusal(builder().spill_dir("/dev/shm")).contains("it lies in memory"));
        assert!(refusal(builder().spill_dir("/no/such")).contains("cannot spill to /no/such"));
        let first = builder().spill_dir(FOLDER).build().unwrap();
        assert!(refusal(builder().spill_dir(FOLDER)).contains("spills already"));
        drop(first);
        assert!(builder().spill_dir(FOLDER).build().is_ok());
    });
}
