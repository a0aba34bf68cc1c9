//! What would help, where the data proves it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tenure::ByteSize;
use tenure_profile::{Account, Finding, FrameKind, Process, Resident, StackId, Stacks};

use super::growth::{Growth, is_recorded};
use super::lines::{Location, frames};
use crate::job::Kind;

/// A hint must be worth this share of the peak, and this many bytes, unless it is about a leak.
const LEAST_SHARE: u64 = 10;
const LEAST_BYTES: u64 = 1 << 20;
/// Idle memory is worth a word from this size on.
const LEAST_IDLE_BYTES: u64 = 32 << 20;

#[derive(Debug, Serialize)]
pub struct Hint {
    pub kind: &'static str,
    #[serde(flatten)]
    pub location: Location,
    /// About how much it would save.
    pub bytes: u64,
    pub text: String,
}

/// One process's memory in one place.
pub struct Evidence<'a> {
    pub kind: Kind,
    pub process: &'a Process,
    pub account: &'a Account,
    pub leaks: &'a [Growth<'a>],
    /// Each site's bytes at the account's own peak.
    pub at_peak: &'a [u64],
}

impl Evidence<'_> {
    pub fn hints(&self) -> Vec<Hint> {
        let mut hints: Vec<_> = self.kept_graph().into_iter().collect();
        hints.extend(
            self.small_views().into_iter().chain(self.unused_gradients()).chain(self.fragmentation()),
        );
        hints
    }

    fn peak(&self) -> u64 {
        self.at_peak.iter().sum()
    }

    fn matters(&self, bytes: u64) -> bool {
        bytes >= LEAST_BYTES.max(self.peak() / LEAST_SHARE)
    }

    fn hint(&self, kind: &'static str, stack: StackId, bytes: u64, text: String) -> Hint {
        Hint { kind, location: Location::of(&self.process.stacks, stack), bytes, text }
    }

    /// Recorded results pile up, no plain tensors hold them, and some variable has a graph.
    fn kept_graph(&self) -> Option<Hint> {
        let (mut variables, mut detached) = (Vec::new(), BTreeSet::new());
        for finding in &self.process.findings {
            match finding {
                Finding::Graph { variable, .. } => variables.push(format!("`{variable}`")),
                Finding::Detached { stack } => _ = detached.insert(*stack),
                Finding::Views { .. } => {}
            }
        }
        let is_kept = |stack| is_recorded(&self.process.stacks, stack) && !detached.contains(&stack);
        let kept = self.leaks.iter().filter(|leak| is_kept(leak.site.stack) && !variables.is_empty());
        let (largest, bytes) =
            (kept.clone().max_by_key(|leak| leak.bytes)?, kept.map(|leak| leak.bytes).sum());
        variables.dedup();
        let text = format!(
            "Each step's autograd graph is kept, with {} of activations. These variables hold a graph: {}. \
             Call .detach() or .item() on what outlives the step.",
            ByteSize(bytes),
            variables.join(", ")
        );
        Some(self.hint("kept_graph", largest.site.stack, bytes, text))
    }

    fn small_views(&self) -> Vec<Hint> {
        let sites = self.account.sites().iter().zip(self.at_peak);
        let at_peak: BTreeMap<_, _> =
            sites.filter(|it| *it.1 > 0).map(|(site, &bytes)| (site.stack, bytes)).collect();
        let leaks: BTreeSet<_> = self.leaks.iter().map(|leak| leak.site.stack).collect();
        let hint = |finding: &Finding| {
            let &Finding::Views { stack, ref variable, base_bytes, view_bytes } = finding else {
                return None;
            };
            let (site, held) = (self.account.site(stack)?, *at_peak.get(&stack)?);
            // The views must be all that held the blocks at the peak: they outlived the making of it.
            let lasted = site.live_bytes >= base_bytes || site.most_blocks > 2;
            let share = view_bytes as f64 / base_bytes.max(1) as f64;
            let bytes = if leaks.contains(&stack) { held } else { held.min(base_bytes) };
            let text = format!(
                "`{variable}` holds views of {}, which keep {} alive. Copy them, with .copy() or .clone().",
                ByteSize((bytes as f64 * share) as u64),
                ByteSize(bytes)
            );
            (leaks.contains(&stack) || lasted && self.matters(bytes))
                .then(|| self.hint("small_view", stack, bytes, text))
        };
        self.process.findings.iter().filter_map(hint).collect()
    }

    /// A model's call was recorded, and no backward pass ever went through it.
    fn unused_gradients(&self) -> Vec<Hint> {
        let (stacks, sites) = (&self.process.stacks, self.account.sites());
        let is_backward = |stack| frames(stacks, stack).any(|frame| frame.kind == FrameKind::Backward);
        let backward: Vec<_> = sites.iter().filter(|site| is_backward(site.stack)).collect();
        // A backward pass that could not be tied to its forward line might have gone through anything.
        if backward.iter().any(|site| site.allocated_bytes >= LEAST_BYTES && is_untied(stacks, site.stack)) {
            return Vec::new();
        }
        let used: BTreeSet<_> = backward.iter().map(|site| outermost_call(stacks, site.stack)).collect();
        let mut calls: BTreeMap<Option<StackId>, (u64, (u64, StackId))> = BTreeMap::new();
        for (site, &bytes) in
            sites.iter().zip(self.at_peak).filter(|(site, _)| is_recorded(stacks, site.stack))
        {
            let call = outermost_call(stacks, site.stack);
            let is_used = if call.is_some() { used.contains(&call) } else { !used.is_empty() };
            // A job that died in its first pass might have gone on to use them.
            let had_time =
                self.process.ending == Some(tenure_profile::Ending::Status(0)) || site.allocations > 2;
            if !is_used && had_time && !is_backward(site.stack) {
                let (sum, largest) = calls.entry(call).or_default();
                (*sum, *largest) = (*sum + bytes, (*largest).max((bytes, site.stack)));
            }
        }
        let hint = |(call, (bytes, (_, largest))): (Option<StackId>, (u64, (u64, StackId)))| {
            let text = format!(
                "Autograd records this for a backward pass that never comes, and its results take {} at the peak. \
                 Run it under torch.no_grad() or torch.inference_mode().",
                ByteSize(bytes)
            );
            self.hint("unused_gradients", call.unwrap_or(largest), bytes, text)
        };
        calls.into_iter().filter(|(_, (bytes, _))| self.matters(*bytes)).map(hint).collect()
    }

    fn fragmentation(&self) -> Option<Hint> {
        let (place, peak) = (self.account.place, self.peak());
        let (idle, text) = if place == tenure_profile::Place::Host {
            // Memory that was freed a moment ago is on its way back, and does not raise the peak.
            let sample = self.process.resident.iter().max_by_key(|it| it.tensors + it.cache)?;
            let idle = (sample.tensors + sample.cache).saturating_sub(peak.max(sample.tensors));
            (
                idle / 2,
                format!(
                    "The pool held {} more than was ever live. A --limit makes it give that back.",
                    ByteSize(idle)
                ),
            )
        } else {
            let reserved = self.account.peak_reserved_bytes?;
            let advice = match self.kind {
                Kind::Snapshot => "`tenure replay` on this file shows what tenure would have reserved.",
                _ => "TENURE_DEVICE_LIMIT makes the pool pack tighter.",
            };
            let (held, live) = (ByteSize(reserved), ByteSize(peak));
            (
                reserved.saturating_sub(peak),
                format!("On {place}, {held} was reserved for a peak of {live}. {advice}"),
            )
        };
        (idle >= LEAST_IDLE_BYTES && self.matters(idle)).then(|| self.hint("fragmentation", 0, idle, text))
    }
}

/// Memory that grows steadily where no hook sees it.
pub fn growth_outside(process: &Process) -> Option<Hint> {
    const PARTS: u64 = 5;
    const LEAST_BYTES: u64 = 64 << 20;
    // Imports come first, and they grow too. So the run starts with the first site that repeats.
    let account = process.accounts.first()?;
    let repeats = |site: &u32| account.sites()[*site as usize].windows.len() >= 8;
    let timeline = account.timeline();
    let in_loops =
        |&moment: &usize| timeline.changes(moment).iter().any(|(site, bytes)| *bytes < 0 && repeats(site));
    let mut loops =
        (0..timeline.moments().len()).filter(in_loops).map(|moment| timeline.moments()[moment].time);
    let (start, end) = (loops.next()?, loops.next_back()?);
    let outside = |sample: &Resident| sample.malloc + sample.other;
    let floor = |part: u64| {
        let times = start + (end - start) / PARTS * part..start + (end - start) / PARTS * (part + 1);
        process.resident.iter().filter(|sample| times.contains(&sample.time)).map(outside).min()
    };
    let floors: Vec<u64> = (1..PARTS).map(floor).collect::<Option<_>>()?;
    let bytes = floors.last()?.saturating_sub(floors[0]);
    let is_steady = floors.is_sorted_by(|a, b| a + bytes / 6 <= *b);
    let text = format!(
        "Memory outside tensors and arrays grew steadily, by {}: Python objects, or a library's own cache, such as \
         oneDNN's for each new shape. Memray or tracemalloc can name it.",
        ByteSize(bytes)
    );
    (is_steady && bytes >= LEAST_BYTES).then(|| Hint {
        kind: "growth_outside",
        location: Location::default(),
        bytes,
        text,
    })
}

/// The stack that calls the outermost module of a stack.
fn outermost_call(stacks: &Stacks, stack: StackId) -> Option<StackId> {
    let levels = std::iter::successors(stacks.split(stack), |&(caller, _)| stacks.split(caller));
    levels
        .filter(|&(_, frame)| stacks.frames()[frame as usize].kind == FrameKind::Module)
        .last()
        .map(|it| it.0)
}

fn is_untied(stacks: &Stacks, stack: StackId) -> bool {
    let caller = frames(stacks, stack).skip_while(|frame| frame.kind != FrameKind::Backward).nth(1);
    caller.is_none_or(|frame| frame.name == "_engine_run_backward")
}
