//! Seeded random programs, checked against a shadow map.

use std::collections::BTreeMap;
use std::time::Duration;

use tenure::backend::Simulated;
use tenure::{Error, Pool, Request};

use crate::support::{MIB, builders, random_size};

/// Each live block's size, and the byte that marks it.
struct Shadow {
    pool: Pool,
    blocks: BTreeMap<usize, (usize, u8)>,
    live: usize,
    peak: usize,
    bad_frees: u64,
    random: fastrand::Rng,
}

fn pointer(address: usize) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(address)
}

impl Shadow {
    /// One byte of every page, and the last.
    fn marks(&self, address: usize, size: usize) -> impl Iterator<Item = *mut u8> + use<> {
        let size = if self.pool.place().is_host_visible() { size } else { 0 };
        (0..size).step_by(4093).chain(size.checked_sub(1)).map(move |offset| pointer(address + offset))
    }

    fn insert(&mut self, address: usize, size: usize) {
        let before = self.blocks.range(..=address).next_back();
        assert!(before.is_none_or(|(start, (size, _))| start + size.max(&1) <= address), "overlap");
        assert!(
            self.blocks.range(address..).next().is_none_or(|(&next, _)| address + size <= next),
            "overlap"
        );
        let mark = self.random.u8(1..);
        self.marks(address, size).for_each(|at| unsafe { at.write(mark) });
        self.blocks.insert(address, (size, mark));
        self.live += size;
        self.peak = self.peak.max(self.live);
    }

    fn remove_any(&mut self) -> Option<(usize, usize, u8)> {
        let address = *self.blocks.keys().nth(self.random.usize(..self.blocks.len().max(1)))?;
        let (size, mark) = self.blocks.remove(&address)?;
        assert!(self.marks(address, size).all(|at| unsafe { at.read() } == mark), "a live block changed");
        assert_eq!(self.pool.size_of(pointer(address)), Some(size));
        self.live -= size;
        Some((address, size, mark))
    }

    fn allocate(&mut self, most: usize) {
        let size = random_size(&mut self.random, most) - 1;
        let align = if self.random.u8(..8) == 0 { 1 << self.random.u32(..22) } else { 1 };
        let zeroed = self.random.u8(..4) == 0;
        match self.pool.allocate_raw(Request::new(size).align(align).zeroed(zeroed)) {
            Ok(block) => {
                let address = block.expose_provenance().get();
                assert!(address.is_multiple_of(align.max(64)));
                if zeroed && self.pool.place().is_host_visible() {
                    static ZEROS: [u8; 4096] = [0; 4096];
                    let bytes = unsafe { std::slice::from_raw_parts(block.as_ptr(), size) };
                    assert!(bytes.chunks(4096).all(|chunk| *chunk == ZEROS[..chunk.len()]), "not zero");
                }
                self.insert(address, size);
            }
            Err(Error::OutOfMemory(report)) => {
                assert_eq!((report.requested_bytes, report.live_bytes), (size, self.live))
            }
            // Zeroing failed, so the block was live for a moment.
            Err(Error::Backend(_)) => self.peak = self.peak.max(self.live + size),
            Err(error) => panic!("{error}"),
        }
    }

    fn free(&mut self) {
        let Some((address, size, _)) = self.remove_any() else { return };
        let interior = pointer(address + self.random.usize(1..size.max(2)));
        unsafe {
            assert!(self.pool.free_raw(interior).is_err());
            self.pool.free_raw(pointer(address)).unwrap();
            assert!(self.pool.free_raw(pointer(address)).is_err());
        }
        self.bad_frees += 2;
    }

    fn reallocate(&mut self) {
        let Some((address, size, mark)) = self.remove_any() else { return };
        let new_size = self.random.usize(size / 2..=size + size / 2 + 100);
        let Ok(block) = (unsafe { self.pool.reallocate_raw(pointer(address), new_size) }) else {
            return self.insert(address, size);
        };
        let new = block.expose_provenance().get();
        let mut kept = self.marks(new, size).filter(|at| at.addr() < new + new_size);
        assert!(kept.all(|at| unsafe { at.read() } == mark), "contents were lost");
        if new != address {
            // For a moment both blocks were live, the new one with room to spare.
            assert!(
                self.pool.stats().peak_live_bytes
                    <= self.peak.max(self.live + size + new_size + new_size / 8)
            );
            self.peak = self.pool.stats().peak_live_bytes;
        }
        self.insert(new, new_size);
    }

    fn check_figures(&self) {
        let stats = self.pool.stats();
        assert_eq!(
            (stats.live_bytes, stats.peak_live_bytes, stats.live_blocks),
            (self.live, self.peak, self.blocks.len())
        );
        assert_eq!(
            (stats.live_bytes + stats.cached_bytes, stats.invalid_frees),
            (stats.reserved_bytes, self.bad_frees)
        );
        assert!(stats.peak_reserved_bytes <= self.pool.limit().unwrap_or(usize::MAX));
    }
}

/// Ends with nothing live.
fn run(pool: &Pool, seed: u64, steps: usize, mut each_step: impl FnMut(&mut fastrand::Rng)) {
    let random = fastrand::Rng::with_seed(seed);
    let mut shadow =
        Shadow { pool: pool.clone(), blocks: BTreeMap::new(), live: 0, peak: 0, bad_frees: 0, random };
    for step in 0..steps {
        // Phases of growing and shrinking, with small blocks or any.
        let (allocating, most) = [(60, 12 * MIB), (35, 12 * MIB), (65, 10_000), (30, MIB)][step / 250 % 4];
        each_step(&mut shadow.random);
        match shadow.random.u32(..100) {
            roll if roll < allocating => shadow.allocate(most),
            ..91 => shadow.free(),
            91..99 => shadow.reallocate(),
            _ if shadow.random.u8(..4) == 0 => pool.trim(),
            _ => shadow.check_figures(),
        }
    }
    while !shadow.blocks.is_empty() {
        shadow.free();
    }
    shadow.check_figures();
}

#[test]
fn every_back_end_and_setting_matches_the_shadow_map() {
    for (index, builder) in builders().into_iter().enumerate() {
        let settings = [
            builder.clone(),
            builder.clone().limit(13 * MIB + 5000),
            builder.clone().cache_limit(0),
            builder.clone().cache_limit(5 * MIB),
            builder.decay(Some(Duration::from_millis(10))),
        ];
        for (setting, builder) in settings.into_iter().enumerate() {
            for seed in 0..3 {
                println!("{builder:?}, seed {seed}");
                let pool = builder.clone().build().unwrap();
                run(&pool, (index * 100 + setting * 10 + seed) as u64, 3000, |_| {});
                pool.trim();
                assert_eq!(pool.stats().reserved_bytes, 0);
            }
        }
    }
}

#[test]
fn a_small_flaky_device_holds_exactly_what_the_pool_says() {
    for seed in 0..40 {
        let device = Simulated::new(30 * MIB);
        let device = if seed % 2 == 0 { device } else { device.without_paging() };
        let pool = Pool::builder(device.clone()).decay(None).build().unwrap();
        run(&pool, seed, 2000, |random| {
            assert_eq!(device.used_bytes(), pool.stats().reserved_bytes);
            if random.u8(..40) == 0 {
                device.fail_after(random.u64(..3), random.u64(1..4));
            }
        });
        drop(pool);
        assert_eq!(device.used_bytes(), 0);
    }
}
