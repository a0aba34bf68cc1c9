//! What a pool calls.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tenure_os::lock::Guard;

use crate::blocks::whole_pages;
use crate::disk::folder;
use crate::policy::current_site;
use crate::service::Service;
use crate::state::{LEAST_BYTES, State, as_ours, is_ours};
use crate::{Figures, Freed, PAGE, Placement, Pool, Refusal, Site, UNBOUNDED};

/// A thread waits for room until no memory has been set free for this long.
const STALL: Duration = Duration::from_millis(250);
const WAIT_INTERVAL: Duration = Duration::from_micros(300);

pub struct Spill(Arc<Service>);

impl Spill {
    /// The folder that a spill would use.
    pub fn choose_folder(chosen: Option<&Path>) -> io::Result<PathBuf> {
        folder::choose(chosen)
    }

    pub fn new(size: usize, folder: Option<&Path>, pool: Box<dyn Pool>) -> io::Result<Self> {
        as_ours(|| Service::new(size, folder::choose(folder)?, pool).map(Self))
    }

    fn with_state<R>(&self, action: impl FnOnce(&mut Guard<'_, State>) -> R) -> R {
        as_ours(|| action(&mut self.0.shared.state.lock()))
    }

    /// Whether a block of this size is for [`Spill::place`] and [`Spill::free`].
    #[inline]
    pub fn tracks(&self, bytes: usize) -> bool {
        bytes >= self.0.shared.least_bytes.load(Relaxed) && !is_ours()
    }

    /// Waits until there is room for a block. One that it files is `zeroed` already.
    pub fn place(&self, bytes: usize, align: usize, zeroed: bool) -> Result<Placement, Refusal> {
        let site = current_site(bytes);
        self.with_state(|state| {
            let has_credit = bytes <= state.credit;
            if !has_credit {
                self.measure(state);
                state.is_spilling |= bytes > state.budget.slack() + state.idle;
            }
            let is_brief = state.blocks.sites.is_brief(site) && bytes <= state.budget.room() / 3;
            let mut is_filed = state.is_spilling && !is_brief;
            if !has_credit && state.is_spilling {
                let first_pages = bytes.min(state.budget.headroom() / 2);
                let growth = if is_filed { first_pages } else { bytes.saturating_sub(state.idle) };
                is_filed |= !self.await_room(state, growth);
            }
            if bytes >= LEAST_BYTES {
                check_size(state)?;
            }
            state.credit = state.credit.saturating_sub(bytes);
            match is_filed.then(|| self.file(state, bytes, align, zeroed, site)) {
                Some(Ok(address)) => Ok(Placement::Filed(address)),
                Some(Err(error)) if bytes > state.budget.slack() + state.idle => Err(Refusal::Disk(error)),
                _ => {
                    state.blocks.note_churn(bytes.saturating_sub(PAGE));
                    Ok(Placement::Pool(site))
                }
            }
        })
    }

    fn measure(&self, state: &mut State) {
        state.idle = self.0.shared.pool.idle_bytes();
        state.measure();
    }

    /// False if the room will not come.
    fn await_room(&self, state: &mut Guard<'_, State>, bytes: usize) -> bool {
        let mut progress = (state.counts.progress, Instant::now());
        while bytes > state.budget.slack() && progress.1.elapsed() < STALL && !is_short(state) {
            state.demand += bytes;
            self.0.wake_pager();
            state.unlocked(|| std::thread::sleep(WAIT_INTERVAL));
            state.demand = state.demand.saturating_sub(bytes);
            self.measure(state);
            if state.counts.progress != progress.0 {
                progress = (state.counts.progress, Instant::now());
            }
        }
        bytes <= state.budget.slack()
    }

    fn file(
        &self,
        state: &mut State,
        bytes: usize,
        align: usize,
        zeroed: bool,
        site: Site,
    ) -> io::Result<usize> {
        let (address, mapped) = state.filing.place(bytes, align, zeroed)?;
        let block = state.blocks.add(address, bytes, site, true, &state.budget);
        state.filing.settle(address, block, mapped);
        if bytes >= PAGE / 2 {
            state.newborn.push(address / PAGE * PAGE);
            self.0.wake_pager();
        }
        Ok(address)
    }

    /// Notes a block that the pool has made after [`Placement::Pool`]. Its whole pages may move to the file from now on.
    pub fn track(&self, address: usize, bytes: usize, site: Site) {
        self.with_state(|state| state.track(address, bytes, site));
    }

    /// Forgets a block, which nothing may use afterwards. Any other address is the pool's to free.
    pub fn free(&self, address: usize) -> Freed {
        let nothing = Freed::Pool { restored: 0..0 };
        if is_ours() {
            return nothing;
        }
        self.with_state(|state| {
            let Some(block) = state.blocks.remove(address) else { return nothing };
            if let Some(size) = block.filed {
                state.filing.release(address..address + size);
                return Freed::Filed { requested: block.requested };
            }
            let restored = address.next_multiple_of(PAGE)..block.adoptable.start;
            state.filing.release(restored.clone());
            Freed::Pool { restored }
        })
    }

    /// The requested and the allocated size of a filed block.
    pub fn sizes(&self, address: usize) -> Option<(usize, usize)> {
        self.with_state(|state| state.blocks.filed_sizes(address))
    }

    /// Changes the requested size of a filed block, if it is still a good fit. Returns the sizes that it had.
    pub fn resize_filed(&self, address: usize, bytes: usize) -> Option<(usize, usize)> {
        self.with_state(|state| {
            let sizes = state.blocks.filed_sizes(address);
            sizes
                .filter(|&(_, size)| (size / 2..=size).contains(&bytes))
                .inspect(|_| state.blocks.resize(address, bytes))
        })
    }

    /// Lets the pool resize a block in place, if it has all of that and the job has room. The action says whether it did.
    pub fn resize_in_pool<R>(
        &self,
        address: usize,
        bytes: usize,
        resize: impl FnOnce() -> Option<R>,
    ) -> Option<R> {
        if is_ours() {
            return resize();
        }
        let site = self.tracks(bytes).then(|| current_site(bytes));
        self.with_state(|state| {
            let before = state.blocks.get(address).map(|block| block.requested);
            let growth = bytes.saturating_sub(before.unwrap_or(0));
            let has_room = site.is_none() || !state.is_spilling || growth <= state.budget.slack();
            let resized = (has_room && is_anonymous(state, address)).then(resize)??;
            match (before, site) {
                (None, Some(site)) => state.track(address, bytes, site),
                (_, Some(_)) => state.blocks.resize(address, bytes),
                (_, None) => drop(state.blocks.remove(address)),
            }
            Some(resized)
        })
    }

    /// Runs an action that moves pages between blocks, if they are all in anonymous memory. They stay there meanwhile.
    pub fn while_anonymous<R>(&self, blocks: [usize; 2], action: impl FnOnce() -> R) -> Option<R> {
        if is_ours() {
            return Some(action());
        }
        self.with_state(|state| blocks.iter().all(|&address| is_anonymous(state, address)).then(action))
    }

    pub fn set_size(&self, size: usize) {
        self.with_state(|state| {
            (state.budget.size, state.is_spilling) = (size.min(UNBOUNDED), false);
            self.measure(state);
            self.0.wake_pager();
        });
    }

    pub fn figures(&self) -> Figures {
        self.with_state(|state| {
            self.measure(state);
            state.figures()
        })
    }
}

fn is_anonymous(state: &State, address: usize) -> bool {
    state.blocks.get(address).is_none_or(|block| {
        block.filed.is_none() && block.adoptable == whole_pages(address..address + block.requested)
    })
}

fn is_short(state: &State) -> bool {
    state.least_size() > state.budget.size
}

fn check_size(state: &State) -> Result<(), Refusal> {
    match &state.obstacle {
        _ if !is_short(state) => Ok(()),
        Some(obstacle) => Err(Refusal::Disk(io::Error::new(obstacle.kind(), obstacle.to_string()))),
        None => Err(Refusal::Short { size: state.budget.size, least: state.least_size() }),
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        self.with_state(|state| {
            state.is_closed = true;
            state.filing.release_all();
            state.blocks = Default::default();
            state.measure();
            self.0.wake_pager();
        });
    }
}
