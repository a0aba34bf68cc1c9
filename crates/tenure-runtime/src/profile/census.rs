//! Says what the process's RSS is made of, so that the parts add up to it.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tenure::{Pool, SpillStats};
use tenure_os::process::{self, Status};
use tenure_profile::{Change, Content, Frame, Place, Process, Record, Resident, StackId};

use super::attribution::Attribution;
use super::journal::Journal;

/// A census is due when the memory in use may have passed its peak by this share, and by this much.
const PEAK_SHARE: u64 = 64;
const PEAK_BYTES: u64 = 1 << 20;

/// A block of the process's account: an exact one, or a sample.
#[derive(Clone, Copy)]
pub struct Counted {
    pub stack: StackId,
    pub bytes: u64,
    /// Whether it may lack memory. A sample never does.
    pub may_be_untouched: bool,
}

/// What the kernel and the pool say. It is read before the recorder is locked, since the pool may be waiting for that.
pub struct Reading {
    pool: &'static Pool,
    private: u64,
    shared: u64,
    files: u64,
    pool_resident: u64,
    pool_live: u64,
    pub spill: Option<SpillStats>,
}

impl Reading {
    pub fn take() -> Option<Self> {
        let pool = crate::pool::get().ok()?;
        let stats = pool.stats();
        let pool_resident = pool.resident_bytes().unwrap_or(stats.reserved_bytes) as u64;
        let status = Status::own();
        let [private, files, shared] = ["RssAnon", "RssFile", "RssShmem"].map(|key| status.bytes(key));
        let pool_live = stats.live_bytes as u64;
        let (private, files, spill) = (private?, files?, pool.spill_stats());
        let reading = Self { pool, private, shared: shared?, files, pool_resident, pool_live, spill };
        // What is spilled counts as the job's memory, so that a profile says the same under any `--ram`.
        Some(match reading.spill.as_ref().filter(|_| reading.has_spilled()) {
            Some(spill) => Self {
                private: private + spill.filed_bytes as u64,
                files: files.saturating_sub(spill.mapped_bytes as u64),
                pool_resident: stats.reserved_bytes as u64,
                ..reading
            },
            None => reading,
        })
    }

    /// If so, a page that is not resident may well have been touched.
    fn has_spilled(&self) -> bool {
        self.spill.as_ref().is_some_and(|spill| spill.filed_bytes > 0)
    }
}

#[derive(Default)]
pub struct Census {
    /// What the process had when the recording began.
    earlier: Option<u64>,
    /// What nothing explained, when the program was last seen outside an import.
    unexplained: u64,
    /// For each profile, from the outermost.
    highest: Vec<Highest>,
    /// The live bytes at which the next is due, and the same if all that was untouched has been touched since.
    due: [u64; 2],
}

/// The census in a journal: its total, and that less the cache.
#[derive(Default)]
struct Highest {
    total: u64,
    in_use: u64,
}

impl Highest {
    /// RSS stays level after a peak, while the pool keeps what was freed. The peak itself says more, so it stays unless
    /// RSS is clearly higher.
    fn gives_way(&mut self, total: u64, in_use: u64) -> bool {
        let margin = self.total / PEAK_SHARE;
        let does =
            total > self.total + margin || total + margin >= self.total && in_use > self.in_use + margin / 16;
        if does {
            (self.total, self.in_use) = (total.max(self.total), in_use);
        }
        does
    }

    /// How far the live bytes must rise for the next. What the cache does not cover must fill the way back to the highest RSS too.
    fn gap(&self, total: u64, in_use: u64) -> u64 {
        let margin = self.total / PEAK_SHARE;
        let gap = self.in_use.saturating_sub(in_use).max(self.total.saturating_sub(total + margin));
        gap + PEAK_BYTES.max(self.in_use / PEAK_SHARE)
    }
}

impl Census {
    /// Called as a nested profile ends.
    pub fn forget_innermost(&mut self) {
        self.highest.pop();
    }

    /// Whether a peak may end with the free of a block. By a large free, the other large blocks have been touched.
    #[inline]
    pub fn is_due(&self, live: u64, freed: u64) -> bool {
        live >= self.due[usize::from(freed > live / PEAK_SHARE)]
    }

    /// Returns the sample of RSS, with no time yet. `running` is the program's stack, if that is known.
    pub fn take(
        &mut self,
        reading: &Reading,
        blocks: &mut HashMap<usize, Counted>,
        (attribution, journal): (&mut Attribution, &mut Journal),
        running: Option<StackId>,
    ) -> Resident {
        let (untouched, untouched_in_pool) =
            if reading.has_spilled() { Default::default() } else { untouched(blocks, reading.pool) };
        let mut parts = known_parts(journal, &untouched);
        let cache = reading.pool_resident.saturating_sub(reading.pool_live.saturating_sub(untouched_in_pool));
        let mut unnamed = |content| attribution.of_content(journal, 0, content);
        parts.insert(Content::Cache, vec![(unnamed(Content::Cache), cache)]);
        let earlier = *self.earlier.get_or_insert(reading.private.saturating_sub(cache));
        parts.insert(Content::Earlier, vec![(unnamed(Content::Earlier), earlier)]);

        // The surest parts come first, and each takes at most what is left.
        let (mut private, mut shared) = (reading.private, reading.shared);
        let mut take = |content, left: &mut u64| {
            let taken = parts.get_mut(&content).map_or(0, |shares| fit(shares, *left));
            *left -= taken;
            taken
        };
        use Content::*;
        let [tensors, large, cache, _, _, small, _, _] =
            [Tensors, LargeBlocks, Cache, Pages, Objects, SmallBlocks, Libraries, Earlier]
                .map(|it| take(it, &mut private));
        take(Shared, &mut shared);
        let mut shares: Vec<_> = parts.into_values().flatten().collect();
        shares.push((unnamed(Shared), shared));
        let other = unnamed(Other);
        shares.extend(self.charge_import(private, (attribution, journal), running));
        shares.push((other, private.min(self.unexplained)));
        shares.retain(|share| share.1 > 0);

        let total = reading.private + reading.shared;
        let live = journal.live_bytes(Place::Process);
        let earlier = attribution.of_content(journal, 0, Earlier);
        let due = live + self.keep(journal, shares, earlier, total, total - cache);
        self.due = [due, due.saturating_sub(untouched.values().sum())];
        let (malloc, files, shared) = (large + small, reading.files, reading.shared);
        let other = reading.private - tensors - cache - malloc;
        Resident { time: 0, tensors, cache, malloc, other, files, shared }
    }

    /// What appears from nowhere during an import is the data of the libraries that it loads.
    fn charge_import(
        &mut self,
        unexplained: u64,
        (attribution, journal): (&mut Attribution, &mut Journal),
        running: Option<StackId>,
    ) -> Option<(StackId, u64)> {
        let stacks = &journal.process().stacks;
        // The body of a module of the user's is no library.
        let is_import = |&stack: &StackId| stacks.inside_the_line(stack).any(Frame::is_import);
        let Some(import) = running.filter(is_import) else {
            self.unexplained = unexplained;
            return None;
        };
        let bytes = unexplained.checked_sub(self.unexplained).filter(|&bytes| bytes > 0)?;
        let stack = attribution.of_content(journal, import, Content::Libraries);
        journal.change(Change { place: Place::Process, stack, bytes: bytes as i64, blocks: 1 });
        Some((stack, bytes))
    }

    /// Gives the census to each profile that has no higher one. Returns the least [gap](Highest::gap).
    fn keep(
        &mut self,
        journal: &mut Journal,
        shares: Vec<(StackId, u64)>,
        earlier: StackId,
        total: u64,
        in_use: u64,
    ) -> u64 {
        let (mut next, mut depth, mut gap) = (Some(journal), 0, u64::MAX);
        while let Some(journal) = next {
            self.highest.resize_with(self.highest.len().max(depth + 1), Highest::default);
            if self.highest[depth].gives_way(total, in_use) {
                let own =
                    if depth == 0 { shares.clone() } else { younger(journal.process(), &shares, earlier) };
                journal.add(Record::Census(own));
            }
            gap = gap.min(self.highest[depth].gap(total, in_use));
            (next, depth) = (journal.inner.as_deref_mut(), depth + 1);
        }
        gap
    }
}

/// The shares of a nested profile, which gives no line to what is older than itself.
fn younger(process: &Process, shares: &[(StackId, u64)], earlier: StackId) -> Vec<(StackId, u64)> {
    let own = |&(stack, bytes): &(StackId, u64)| {
        let live = |place| process.account(place).and_then(|it| it.site(stack)).map_or(0, |it| it.live_bytes);
        let most = match process.stacks.content(stack) {
            Content::Cache => bytes,
            Content::Tensors => live(Place::Host),
            _ => live(Place::Process),
        };
        (stack, bytes.min(most))
    };
    let mut own: Vec<_> = shares.iter().map(own).filter(|share| share.1 > 0).collect();
    let [all, young] = [shares, &own].map(|shares| shares.iter().map(|share| share.1).sum::<u64>());
    own.push((earlier, all - young));
    own
}

/// What large blocks lack, by stack, and the part of that which lies in the pool.
fn untouched(blocks: &mut HashMap<usize, Counted>, pool: &Pool) -> (HashMap<StackId, u64>, u64) {
    let (mut stacks, mut in_pool) = (HashMap::default(), 0);
    for (&address, block) in blocks.iter_mut().filter(|(_, block)| block.may_be_untouched) {
        let page = process::page_size();
        let pages =
            address.next_multiple_of(page)..address.saturating_add(block.bytes as usize) / page * page;
        let missing = (pages.len() - process::resident_bytes(pages)) as u64;
        block.may_be_untouched = missing > 0;
        *stacks.entry(block.stack).or_default() += missing;
        in_pool += if pool.owns(std::ptr::without_provenance(address)) { missing } else { 0 };
    }
    (stacks, in_pool)
}

/// The resident bytes of each stack. Tensors come from their own account, which has the small ones exactly.
fn known_parts(
    journal: &Journal,
    untouched: &HashMap<StackId, u64>,
) -> BTreeMap<Content, Vec<(StackId, u64)>> {
    let (process, mut parts) = (journal.process(), BTreeMap::<_, Vec<_>>::new());
    for account in [Place::Host, Place::Process].into_iter().filter_map(|place| process.account(place)) {
        for site in account.sites().iter().filter(|site| site.live_bytes > 0) {
            let content = process.stacks.content(site.stack);
            if (content == Content::Tensors) == (account.place == Place::Host) {
                let missing = untouched.get(&site.stack).copied().unwrap_or(0);
                parts.entry(content).or_default().push((site.stack, site.live_bytes.saturating_sub(missing)));
            }
        }
    }
    parts
}

/// Scales shares down to a sum of at most `most`. Returns their sum.
fn fit(shares: &mut [(StackId, u64)], most: u64) -> u64 {
    let sum = |shares: &[(StackId, u64)]| shares.iter().map(|share| share.1).sum::<u64>();
    let all = sum(shares);
    if all > most {
        shares
            .iter_mut()
            .for_each(|share| share.1 = (u128::from(share.1) * u128::from(most) / u128::from(all)) as u64);
    }
    sum(shares)
}
