//! Live bytes over time, by site.
//!
//! Every change starts as a moment of its own. When there are too many, time is cut into buckets, and
//! each keeps its lowest moment, its highest, and the end of that. A moment that is kept is exact, and the peak is
//! always kept.

/// How many of the latest moments may wait to be thinned.
const MOST_RECENT: usize = 4096;
/// The buckets widen until no more than this is left.
const MOST_MOMENTS: usize = 4096;
const MOST_CHANGES: usize = 160_000;

/// A state that the memory was in.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// When.
    pub time: u64,
    /// The live bytes of all sites.
    pub bytes: u64,
    /// Where its changes end.
    end: usize,
}

/// Moments in the order of time.
#[derive(Debug, Default)]
pub struct Timeline {
    moments: Vec<Moment>,
    /// For each moment in turn: sites, and the bytes that each has gained since the moment before.
    changes: Vec<(u32, i64)>,
    /// The moments before this one have been thinned.
    thinned: usize,
    /// A bucket spans 2 to this power of time.
    scale: u32,
    /// While thinning: where in `changes` each site was last written.
    positions: Vec<u32>,
}

impl Timeline {
    /// The moments that are kept.
    pub fn moments(&self) -> &[Moment] {
        &self.moments
    }

    /// The sites that differ from the moment before, each with the bytes that it has gained.
    pub fn changes(&self, moment: usize) -> &[(u32, i64)] {
        &self.changes[self.start_of(moment)..self.moments[moment].end]
    }

    /// The live bytes at the end.
    #[inline]
    pub fn live_bytes(&self) -> u64 {
        self.moments.last().map_or(0, |moment| moment.bytes)
    }

    /// The last of the highest moments.
    pub fn peak(&self) -> Option<usize> {
        (0..self.moments.len()).max_by_key(|&index| self.moments[index].bytes)
    }

    /// The live bytes at that moment.
    pub fn peak_bytes(&self) -> u64 {
        self.peak().map_or(0, |moment| self.moments[moment].bytes)
    }

    /// The live bytes at each moment, of the sites that count.
    pub fn sums(&self, counts: &[bool]) -> Vec<u64> {
        let sums = (0..self.moments.len()).scan(0u64, |bytes, moment| {
            let changes = self.changes(moment).iter().filter(|change| counts[change.0 as usize]);
            *bytes = changes.fold(*bytes, |bytes, change| bytes.wrapping_add_signed(change.1));
            Some(*bytes)
        });
        sums.collect()
    }

    /// The live bytes of each of so many sites at a moment.
    pub fn state(&self, moment: usize, sites: usize) -> Vec<u64> {
        let mut state = vec![0u64; sites];
        for &(site, bytes) in &self.changes[..self.moments[moment].end] {
            state[site as usize] = state[site as usize].wrapping_add_signed(bytes);
        }
        state
    }

    /// Adds a moment, no earlier than the last. No site may fall below zero.
    #[inline]
    pub fn push(&mut self, time: u64, changes: impl IntoIterator<Item = (u32, i64)>) {
        let mut bytes = self.live_bytes();
        for change in changes {
            bytes = bytes.wrapping_add_signed(change.1);
            self.changes.push(change);
        }
        self.moments.push(Moment { time, bytes, end: self.changes.len() });
        if self.moments.len() - self.thinned > MOST_RECENT {
            self.make_room();
        }
    }

    #[cold]
    fn make_room(&mut self) {
        // The last bucket may have gone on.
        let bucket = self.moments[self.thinned].time >> self.scale;
        self.thin(self.moments.partition_point(|moment| moment.time >> self.scale < bucket));
        while (self.moments.len() > MOST_MOMENTS || self.changes.len() > MOST_CHANGES) && self.scale < 63 {
            self.scale += 1;
            self.thin(0);
        }
        self.thinned = self.moments.len();
    }

    /// Works in place: what is written never overtakes what is read.
    fn thin(&mut self, first: usize) {
        let (mut next, mut kept) = (first, first);
        let mut read = self.start_of(first);
        while next < self.moments.len() {
            let (end, chosen) = self.choose(next);
            for index in (next..end).filter(|index| chosen.contains(index)) {
                let moment = self.moments[index];
                let end = self.merge(read..moment.end, self.start_of(kept));
                self.moments[kept] = Moment { end, ..moment };
                (read, kept) = (moment.end, kept + 1);
            }
            next = end;
        }
        self.moments.truncate(kept);
        self.changes.truncate(self.start_of(kept));
    }

    /// The end of the bucket that starts at a moment, and the moments of it to keep.
    fn choose(&self, first: usize) -> (usize, [usize; 4]) {
        let bucket_of = |moment: &Moment| moment.time >> self.scale;
        let bucket = bucket_of(&self.moments[first]);
        let end = first + self.moments[first..].iter().take_while(|it| bucket_of(it) == bucket).count();
        let bytes = |&index: &usize| self.moments[index].bytes;
        let (highest, lowest) = ((first..end).max_by_key(bytes), (first..end).min_by_key(bytes));
        // The last state matters if it lasts.
        let lasts = self.moments.get(end).is_none_or(|next| bucket_of(next) - bucket > 1);
        // Without its fall, a spike would seem to last until the next bucket.
        let middle = highest.zip(lowest).map_or(0, |(high, low)| bytes(&high).midpoint(bytes(&low)));
        let fall = highest.and_then(|highest| (highest..end).find(|index| bytes(index) <= middle));
        (end, [highest, fall, lowest, lasts.then_some(end - 1)].map(|index| index.unwrap_or(usize::MAX)))
    }

    /// Adds up each site's changes, writes those that do not cancel from `start` on, and returns the end.
    fn merge(&mut self, changes: std::ops::Range<usize>, start: usize) -> usize {
        let mut end = start;
        for index in changes {
            let (site, bytes) = self.changes[index];
            if self.positions.len() <= site as usize {
                self.positions.resize(site as usize + 1, 0);
            }
            let position = self.positions[site as usize] as usize;
            if (start..end).contains(&position) && self.changes[position].0 == site {
                self.changes[position].1 += bytes;
            } else {
                (self.changes[end], self.positions[site as usize]) = ((site, bytes), end as u32);
                end += 1;
            }
        }
        let mut kept = start;
        for index in start..end {
            self.changes[kept] = self.changes[index];
            kept += usize::from(self.changes[index].1 != 0);
        }
        kept
    }

    fn start_of(&self, moment: usize) -> usize {
        moment.checked_sub(1).map_or(0, |before| self.moments[before].end)
    }
}
