//! One process's memory in one place.

use foldhash::HashMap;

use crate::{Change, Invalid, MAX_LIVE_BYTES, Place, Record, Site, StackId, Timeline, require};

const TOO_MUCH: &str = "at most 256 TiB may be live";
const NOT_LIVE: &str = "memory is freed that is not live";

/// The sites that allocate in a place, and their timeline.
#[derive(Debug)]
pub struct Account {
    /// The place.
    pub place: Place,
    /// The most that its allocator has held, if that is known.
    pub peak_reserved_bytes: Option<u64>,
    sites: Vec<Site>,
    numbers: HashMap<StackId, u32>,
    timeline: Timeline,
    /// Each site's bytes at the timeline's last moment. While a summary is read, the sites are ahead of it.
    shown: Vec<u64>,
    clock: u64,
}

impl Account {
    pub(crate) fn new(place: Place) -> Self {
        let (sites, numbers, timeline, shown) = Default::default();
        Self { place, peak_reserved_bytes: None, sites, numbers, timeline, shown, clock: 0 }
    }

    /// The sites, by the numbers that the timeline gives them.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// The site of a stack that has allocated here.
    pub fn site(&self, stack: StackId) -> Option<&Site> {
        self.numbers.get(&stack).map(|&number| &self.sites[number as usize])
    }

    /// Live bytes over time.
    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// Each site's bytes at the peak.
    pub fn at_peak(&self) -> Vec<u64> {
        let sites = self.sites.len();
        self.timeline.peak().map_or_else(|| vec![0; sites], |moment| self.timeline.state(moment, sites))
    }

    /// How many allocations there have been.
    pub fn clock(&self) -> u64 {
        self.clock
    }

    #[inline]
    pub(crate) fn change(&mut self, time: u64, step: u64, change: Change) -> Result<(), Invalid> {
        let number = match self.numbers.get(&change.stack) {
            Some(&number) => number,
            None => self.add_site(Site::new(change.stack))?,
        };
        self.show(time, &[(number, change.bytes)])?;
        let site = &mut self.sites[number as usize];
        if change.bytes > 0 {
            site.note_allocation(change.bytes as u64, change.blocks > 0, self.clock, step);
            self.clock += 1;
        }
        site.live_bytes = self.shown[number as usize];
        site.live_blocks =
            site.live_blocks.checked_add_signed(change.blocks.into()).ok_or(Invalid(NOT_LIVE))?;
        Ok(())
    }

    pub(crate) fn add_site(&mut self, site: Site) -> Result<u32, Invalid> {
        site.check()?;
        let number = self.sites.len() as u32;
        require(self.numbers.insert(site.stack, number).is_none(), "a site is defined twice")?;
        if site.allocations > 0 {
            self.clock = self.clock.max(site.last_clock + 1);
        }
        self.sites.push(site);
        self.shown.push(0);
        Ok(number)
    }

    /// Adds a moment to the timeline.
    #[inline]
    pub(crate) fn show(&mut self, time: u64, changes: &[(u32, i64)]) -> Result<(), Invalid> {
        require(self.timeline.moments().last().is_none_or(|last| last.time <= time), "time runs backwards")?;
        let mut total = self.timeline.live_bytes();
        for &(site, bytes) in changes {
            let shown = self.shown.get_mut(site as usize).ok_or(Invalid("a site is not defined"))?;
            *shown = shown.checked_add_signed(bytes).ok_or(Invalid(NOT_LIVE))?;
            require(*shown <= MAX_LIVE_BYTES, TOO_MUCH)?;
            total = total.saturating_add_signed(bytes);
        }
        require(total <= MAX_LIVE_BYTES, TOO_MUCH)?;
        self.timeline.push(time, changes.iter().copied());
        Ok(())
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        let sites = self.sites.iter().map(|site| Record::Site(self.place, Box::new(site.clone())));
        let moments = self.timeline.moments().iter().enumerate();
        let moments = moments
            .map(|(index, it)| Record::Moment(self.place, it.time, self.timeline.changes(index).to_vec()));
        sites.chain(moments).chain(self.peak_reserved_bytes.map(|bytes| Record::Reserved(self.place, bytes)))
    }
}
