use super::cache::{Cache, Key};
use super::shards::{Shards, Sweep};
use crate::Shortage;
use crate::pool::central::{Central, Fresh, Order};
use crate::pool::config::Sizing;
use crate::pool::page_map::{Block, Holder, Kind, PageMap};
use crate::pool::stats::Parting;
use crate::space::{Effort, ExtentId, Space};
use tenure_os::fork::Side;
use tenure_os::lock::{Guard, Lock};

/// Allocates through the calling thread's cache if possible, and else under the pool's lock.
pub(in crate::pool) struct Cached {
    shards: Shards,
    pub central: Lock<Central>,
    sizing: Sizing,
}

impl Cached {
    pub fn new(space: Space, sizing: Sizing, cache_bytes: usize) -> Self {
        Self { shards: Shards::new(cache_bytes), central: Lock::new(Central::new(space)), sizing }
    }

    #[inline(always)]
    pub fn allocate(&self, map: &PageMap, order: Order) -> Result<Fresh, Shortage> {
        let mut cache = self.shards.mine();
        let cached = match order.kind {
            Kind::Slot { class, .. } => cache.take(Key::slot(class)),
            Kind::Cacheable { .. } if order.demand.align == self.sizing.align => {
                cache.take(Key::extent(order.demand.size))
            }
            _ => None,
        };
        let Some(block) = cached else { return self.allocate_centrally(cache, map, &mut { order }) };
        cache.tally.allocated(order.requested);
        cache.leases.count += order.holder as isize;
        drop(cache);
        // The block has been in the map before, so this cannot fail.
        map.publish(block, order.kind, order.holder);
        Ok(Fresh { start: block.start, zeros: 0..0, grew: false })
    }

    #[inline(never)]
    fn allocate_centrally(
        &self,
        mut cache: Guard<'_, Cache>,
        map: &PageMap,
        order: &mut Order,
    ) -> Result<Fresh, Shortage> {
        let mut central = self.central_for(&mut cache);
        match place(&mut cache, &mut central, map, order, Effort::Reuse) {
            Ok(fresh) => Ok(fresh),
            Err(_) => self.grow(cache, central, map, order).map(|fresh| Fresh { grew: true, ..fresh }),
        }
    }

    #[cold]
    fn grow(
        &self,
        mut cache: Guard<'_, Cache>,
        mut central: Guard<'_, Central>,
        map: &PageMap,
        order: &mut Order,
    ) -> Result<Fresh, Shortage> {
        // Cached blocks may be all that splits a hole, or all that holds a page.
        cache.drain(&mut central, map);
        if let Ok(fresh) = place(&mut cache, &mut central, map, order, Effort::Grow) {
            return Ok(fresh);
        }
        drop((central, cache));
        let (mut sweep, mut central) = self.drained(map);
        place(&mut sweep.caches[0], &mut central, map, order, Effort::LastResort)
    }

    /// Frees a claimed block.
    #[inline(always)]
    pub fn free(&self, map: &PageMap, block: Block, kind: Kind, holder: Holder) -> Parting<'_> {
        let mut cache = self.shards.mine();
        match kind {
            Kind::Slot { class, requested } => {
                let key = cache.key_for(block, class);
                self.keep(&mut cache, map, key, block, requested);
            }
            Kind::Cacheable { requested } => {
                self.keep(&mut cache, map, Key::extent(self.sizing.round(requested)), block, requested);
            }
            Kind::Central { .. } => self.free_centrally(&mut cache, block.id()),
        }
        Parting { is_orphaned: cache.leases.end(holder as isize), _lock: cache.leave() }
    }

    #[inline(always)]
    fn keep(&self, cache: &mut Cache, map: &PageMap, key: Key, block: Block, requested: usize) {
        cache.tally.freed(requested);
        if !cache.put(key, block) {
            self.overflow(cache, map, key, block);
        }
    }

    #[inline(never)]
    fn overflow(&self, cache: &mut Cache, map: &PageMap, key: Key, block: Block) {
        let mut central = self.central_for(cache);
        cache.put_evicting(key, block, &mut central, map);
    }

    #[inline(always)]
    fn free_centrally(&self, cache: &mut Cache, id: ExtentId) {
        let mut central = self.central_for(cache);
        let requested = central.space.extents()[id].requested;
        central.tally.freed(requested);
        central.free_extent(id, None);
    }

    /// Counts a new block that lies in the spill file.
    pub fn count_filed(&self, bytes: usize, holder: Holder) {
        let mut cache = self.shards.mine();
        cache.leases.count += holder as isize;
        let mut central = self.central_for(&mut cache);
        central.tally.allocated(bytes);
        let filed = central.filed + bytes;
        central.set_filed(filed);
    }

    pub fn free_filed(&self, bytes: usize, holder: Holder) -> Parting<'_> {
        let mut cache = self.shards.mine();
        let mut central = self.central_for(&mut cache);
        central.tally.freed(bytes);
        let filed = central.filed - bytes;
        central.set_filed(filed);
        drop(central);
        Parting { is_orphaned: cache.leases.end(holder as isize), _lock: cache.leave() }
    }

    /// See [`Central::resize`].
    pub fn resize(&self, claimed: (Block, Kind), bytes: usize, keep: usize) -> Option<(Kind, usize)> {
        self.counted(|central| central.resize(claimed, bytes, keep, &self.sizing))
    }

    /// Runs an action under the pool's lock, with the calling thread's counts in the tally.
    pub fn counted<R>(&self, action: impl FnOnce(&mut Central) -> R) -> R {
        let mut cache = self.shards.mine();
        action(&mut self.central_for(&mut cache))
    }

    /// Takes the pool's lock, and brings a cache's counts along.
    #[inline(always)]
    fn central_for(&self, cache: &mut Cache) -> Guard<'_, Central> {
        let mut central = self.central.lock();
        central.tally.absorb(&mut cache.tally);
        central
    }

    /// Stops every thread, with all of their counts in the central tally.
    pub fn stopped(&self) -> (Sweep<'_>, Guard<'_, Central>) {
        let mut sweep = self.shards.all();
        let mut central = self.central.lock();
        sweep.caches.iter_mut().for_each(|cache| central.tally.absorb(&mut cache.tally));
        (sweep, central)
    }

    /// The same, with all of their cached blocks freed.
    pub fn drained(&self, map: &PageMap) -> (Sweep<'_>, Guard<'_, Central>) {
        let (mut sweep, mut central) = self.stopped();
        sweep.caches.iter_mut().for_each(|cache| cache.drain(&mut central, map));
        (sweep, central)
    }

    /// Marks the pool as orphaned, and tells `adopt` how many leases there are before any can end.
    pub fn orphan(&self, map: &PageMap, adopt: impl FnOnce(isize)) {
        let (mut sweep, mut central) = self.drained(map);
        let leases = sweep.caches.iter_mut().map(|cache| cache.leases.orphan()).sum();
        adopt(leases);
        if leases > 0 {
            central.space.trim();
        }
    }

    pub fn freeze(&self) {
        self.shards.hold_all();
        let central = self.central.lock();
        central.space.set_idle_inherited(false);
        central.suspend();
    }

    pub fn thaw(&self, side: Side) {
        if let Some(mut central) = self.central.resume() {
            central.space.set_idle_inherited(true);
            central.space.note_fork();
            if side == Side::Child && central.space.page().is_some() {
                central.space.trim_whole();
            }
        }
        self.shards.release_all(side);
    }
}

#[inline(always)]
fn place(
    cache: &mut Cache,
    central: &mut Central,
    map: &PageMap,
    order: &mut Order,
    effort: Effort,
) -> Result<Fresh, Shortage> {
    order.demand.cached = cache.bytes();
    let fresh = if let Kind::Slot { class, .. } = order.kind {
        central.share_slabs(map, class, cache.owner, effort);
        let fresh = central.allocate(map, order, cache.owner, effort)?;
        cache.refill(class, central);
        fresh
    } else {
        central.allocate(map, order, cache.owner, effort)?
    };
    cache.leases.count += order.holder as isize;
    Ok(fresh)
}
