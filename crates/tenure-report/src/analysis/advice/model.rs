//! Predicts a job's peak after a change, by running its timeline again with some sites smaller.

use foldhash::HashMap;
use tenure_profile::{Frame, FrameKind, MAX_LIVE_BYTES, Place, Process, Site, StackId, Timeline};

use crate::analysis::lines::frames;
use crate::analysis::roles::Purpose;
use crate::job::Job;

const LEAST_SHARE: u64 = 50;
const LEAST_BYTES: u64 = 1 << 20;

pub struct Source<'a> {
    pub process: &'a Process,
    pub site: &'a Site,
    pub purpose: Purpose,
}

/// One place of a job.
pub struct Model<'a> {
    pub place: Place,
    pub sources: Vec<Source<'a>>,
    /// The figure that a change lowers: on the host the job's, and else the peak of live bytes.
    pub total: u64,
    timeline: Timeline,
    /// The share of each source's bytes that has memory. Untouched blocks are live, but no part of the total.
    touched: Vec<f64>,
    /// The sources, by their processes' indices and their stacks.
    numbers: HashMap<(usize, StackId), usize>,
}

/// What a change does.
#[derive(Clone, Default)]
pub struct Effect {
    /// The share of its bytes that each of these sources keeps.
    pub shares: HashMap<usize, f64>,
    /// Their weights and gradients stay whole.
    pub spares_state: bool,
    /// Gradients are live all the time.
    pub accumulates: bool,
    /// What is needed instead while any of those sources would be live, unless all would be and `is_free_when_full`.
    pub scratch: u64,
    pub is_free_when_full: bool,
    /// It applies only once the program is past this statement.
    pub after: Option<Frame>,
}

impl<'a> Model<'a> {
    pub fn new(job: &'a Job, place: Place, total: Option<u64>) -> Self {
        let sum = job.sum(place);
        let source = |&(index, site): &(usize, &'a Site)| {
            let process = &*job.processes[index];
            Source { process, site, purpose: Purpose::of(process, site) }
        };
        let peak = sum.timeline.peak_bytes();
        let at_peak = sum
            .timeline
            .peak()
            .map_or_else(|| vec![0; sum.sites.len()], |it| sum.timeline.state(it, sum.sites.len()));
        let census = job
            .processes
            .iter()
            .enumerate()
            .flat_map(|(index, it)| it.census.iter().map(move |&(stack, bytes)| ((index, stack), bytes)));
        let (census, is_sparse) =
            (census.collect::<HashMap<_, _>>(), total.is_some_and(|total| peak > total + total / 10));
        let touched = |(&(index, site), live): (&(usize, &Site), u64)| match is_sparse && live > 0 {
            true => {
                (census.get(&(index, site.stack)).map_or(0.0, |&bytes| bytes as f64) / live as f64).min(1.0)
            }
            false => 1.0,
        };
        Self {
            place,
            sources: sum.sites.iter().map(source).collect(),
            touched: sum.sites.iter().zip(at_peak).map(touched).collect(),
            total: total.unwrap_or(peak),
            numbers: sum
                .sites
                .iter()
                .zip(0..)
                .map(|(&(process, site), number)| ((process, site.stack), number))
                .collect(),
            timeline: sum.timeline,
        }
    }

    /// Whether a saving is worth a hint.
    pub fn is_worth(&self, bytes: u64) -> bool {
        bytes >= LEAST_BYTES.max(self.total / LEAST_SHARE)
    }

    pub fn number(&self, process: usize, stack: StackId) -> Option<usize> {
        self.numbers.get(&(process, stack)).copied()
    }

    /// Each source's bytes, when those that pass a test have the most together.
    pub fn at_peak_of(&self, counts: impl Fn(&Source<'_>) -> bool) -> Vec<u64> {
        let sums = self.timeline.sums(&self.sources.iter().map(counts).collect::<Vec<_>>());
        let moment = (0..sums.len()).max_by_key(|&moment| sums[moment]);
        moment.map_or_else(
            || vec![0; self.sources.len()],
            |moment| self.timeline.state(moment, self.sources.len()),
        )
    }

    /// The total after a change.
    pub fn predict(&self, effect: &Effect) -> u64 {
        let [before, after] = [&Effect::default(), effect].map(|effect| self.peak_with(effect));
        // What processes share is live in each, and counts once in the total.
        let saved = (before - after) * (self.total as f64 / before).min(1.0);
        (self.total as f64 - saved) as u64
    }

    fn peak_with(&self, effect: &Effect) -> f64 {
        let changes: Vec<_> =
            (0..self.sources.len()).map(|number| effect.shares.contains_key(&number)).collect();
        let changed = self.timeline.sums(&changes);
        let full = changed.iter().max().map_or(0, |most| most - most / 1000);
        let is_past: Vec<_> = self.sources.iter().map(|it| it.is_past(effect.after.as_ref()?)).collect();
        let saved = |number: usize, live: u64| {
            let purpose = &self.sources[number].purpose;
            let lasting = if effect.spares_state { purpose.lasting(live) } else { 0 };
            let missing = if effect.accumulates { purpose.gradients.saturating_sub(live) } else { 0 };
            effect.shares.get(&number).map_or(0.0, |share| (live - lasting) as f64 * (1.0 - share))
                - missing as f64
        };
        let (mut live, mut applies, mut peak) =
            (vec![0u64; self.sources.len()], effect.after.is_none(), 0f64);
        let (mut saving, mut has_begun) =
            ((0..live.len()).map(|number| saved(number, 0)).sum::<f64>(), false);
        let mut all = 0.0;
        for (index, &changed) in changed.iter().enumerate() {
            let (mut is_after, mut new_gradient) = (None, 0);
            for &(number, bytes) in self.timeline.changes(index) {
                let (number, before) = (number as usize, live[number as usize]);
                live[number] = before.wrapping_add_signed(bytes);
                saving += (saved(number, live[number]) - saved(number, before)) * self.touched[number];
                all += bytes as f64 * self.touched[number];
                if bytes > 0 {
                    is_after = is_after.max(is_past[number]);
                    new_gradient = new_gradient.max(self.sources[number].purpose.gradients.min(bytes as u64));
                    has_begun |= changes[number];
                }
            }
            applies = is_after.unwrap_or(applies);
            let needs_scratch = changed > 0 && !(effect.is_free_when_full && changed >= full);
            // A gradient is made whole before it is added to the one that is there.
            let extra =
                u64::from(needs_scratch) * effect.scratch + u64::from(effect.accumulates) * new_gradient;
            peak = peak.max(all + if applies && has_begun { extra as f64 - saving } else { 0.0 });
        }
        peak
    }
}

impl Source<'_> {
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        frames(&self.process.stacks, self.site.stack)
    }

    /// The stack that calls its outermost module.
    pub fn outermost_call(&self) -> Option<StackId> {
        let stacks = &self.process.stacks;
        let levels =
            std::iter::successors(stacks.split(self.site.stack), |&(caller, _)| stacks.split(caller));
        levels
            .filter(|&(_, frame)| stacks.frames()[frame as usize].kind == FrameKind::Module)
            .last()
            .map(|it| it.0)
    }

    pub fn mean_bytes(&self) -> u64 {
        (self.site.allocated_bytes / self.site.allocations.max(1)).min(MAX_LIVE_BYTES)
    }

    /// Whether it allocates after a statement. `None` if it is outside that one's function.
    fn is_past(&self, statement: &Frame) -> Option<bool> {
        // A backward pass has the stack of its forward pass.
        let mut frames = self.frames().filter(|_| !self.purpose.is_backward);
        frames
            .find(|it| (&it.file, &it.name) == (&statement.file, &statement.name))
            .map(|it| it.line > statement.line)
    }
}
