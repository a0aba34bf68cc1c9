//! Seeded random use of each structure, with its validator after every step.

use std::sync::Arc;

use super::classes::Class;
use super::{Demand, Effort, ExtentId, Policy, Slabs, Slot, Space, Supply};
use crate::backend::{Backend, Heap, Simulated};

const MIB: usize = 1 << 20;

fn use_at_random(backend: Arc<dyn Backend>, seed: u64, mut each_step: impl FnMut(&mut fastrand::Rng)) {
    let mut random = fastrand::Rng::with_seed(seed);
    let supply = backend.paging().map_or(Supply::Regions { chunk: 2 * MIB }, |it| Supply::Pages {
        geometry: it.geometry(),
        huge: true,
    });
    let [limit, cache_limit] =
        [60 * MIB, 8 * MIB].map(|bytes| if random.bool() { bytes } else { usize::MAX });
    let policy =
        Policy { limit, cache_limit, frugal: random.bool(), costly: backend.place() != crate::Place::Host };
    let mut space = Space::new(backend, supply, policy).unwrap();
    let lists = [(); 2].map(|()| space.add_private_list().unwrap());
    let mut live: Vec<ExtentId> = Vec::new();
    for _ in 0..1500 {
        each_step(&mut random);
        let size = (4096.0 * 4000f64.powf(random.f64())) as usize & !255;
        let private = lists.get(random.usize(..8)).copied();
        match random.u32(..100) {
            0..45 => {
                let demand = Demand {
                    size,
                    align: 256 << random.choice([0, 0, 0, 4, 13]).unwrap(),
                    skew: if private.is_none() && random.u8(..8) == 0 {
                        256 * random.usize(..4096)
                    } else {
                        0
                    },
                    zeroed: random.bool(),
                    dense: random.bool(),
                    cached: 0,
                    private,
                };
                let efforts = [Effort::Reuse, Effort::Grow, Effort::LastResort];
                if let Some(placement) =
                    efforts.iter().find_map(|&effort| space.allocate(&demand, effort).ok())
                {
                    assert_eq!(
                        space.extents()[placement.id].range(),
                        placement.start..placement.start + size
                    );
                    assert!((placement.start - demand.skew).is_multiple_of(demand.align));
                    live.push(placement.id);
                }
            }
            45..85 if !live.is_empty() => space.free(live.swap_remove(random.usize(..live.len())), private),
            85..90 if !live.is_empty() => drop(space.resize(live[random.usize(..live.len())], size)),
            90..92 => space.merge_lists(lists[0], lists[1]),
            92..97 => {
                for id in space.extents().ascending(lists[1], 0).collect::<Vec<_>>() {
                    if size > MIB { space.idle_stale_parts(id, lists[1]) } else { space.transfer(id, None) }
                }
            }
            97..99 => {
                space.tick();
                space.decay(0);
                space.make_way(size);
                space.offer_idle(false);
            }
            _ => space.trim(),
        }
        space.validate();
    }
}

#[test]
fn a_space_on_real_memory_stays_valid() {
    for seed in 0..8 {
        use_at_random(Arc::new(Heap::new()), seed, |_| {});
        #[cfg(target_os = "linux")]
        use_at_random(Arc::new(crate::backend::Host::new()), seed, |_| {});
    }
}

#[test]
fn a_space_on_a_flaky_device_stays_valid() {
    for seed in 0..16 {
        let device = Simulated::new(100 * MIB);
        let device = if seed % 2 == 0 { device } else { device.without_paging() };
        use_at_random(Arc::new(device.clone()), seed, |random| {
            if random.u8(..30) == 0 {
                device.fail_after(random.u64(..3), random.u64(1..4));
            }
        });
        assert_eq!(device.used_bytes(), 0);
    }
}

#[test]
fn slabs_stay_valid_and_give_out_each_slot_once() {
    let (mut random, mut slabs) = (fastrand::Rng::with_seed(0), Slabs::new());
    let mut taken: Vec<Slot> = Vec::new();
    for step in 1..6000 {
        let (class, owner) = (Class::of(random.choice([64, 1000, 4096]).unwrap()), random.u8(..3));
        if random.u32(..100) < [70, 30][step / 1000 % 2] || taken.is_empty() {
            let slot = slabs.take(class, owner).or_else(|| {
                if slabs.adopt(class, owner, random.bool()).is_none() {
                    slabs.make_room(owner)?;
                    slabs.add(step as ExtentId, step * MIB, class, owner);
                }
                slabs.take(class, owner)
            });
            let slot = slot.unwrap();
            assert!(taken.iter().all(|other| other.start != slot.start));
            taken.push(slot);
        } else {
            let slot = taken.swap_remove(random.usize(..taken.len()));
            let was_last = taken.iter().all(|other| other.slab != slot.slab);
            assert_eq!(slabs.free(slot.slab, slot.index), was_last.then_some((slot.start / MIB) as ExtentId));
        }
        assert_eq!(slabs.validate(), taken.len());
    }
}
