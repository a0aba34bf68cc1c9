//! Hints that the allocations alone prove.

use std::collections::{BTreeMap, HashSet};

use tenure::ByteSize;
use tenure_profile::{Ending, FrameKind, Place, Role};

use super::hint::Hint;
use super::model::{Effect, Model, Source};
use crate::analysis::growth::is_recorded;
use crate::analysis::lines::{Location, key, short_position};
use crate::job::{Job, Kind};

/// A backward pass that allocates less is passed over.
const LEAST_BYTES: u64 = 1 << 20;
/// Idle memory is worth a word from this size on, and this share of the peak.
const LEAST_IDLE_BYTES: u64 = 32 << 20;
const LEAST_IDLE_SHARE: u64 = 10;

pub fn hints(job: &Job, model: &Model<'_>) -> Vec<Hint> {
    unused_gradients(model).into_iter().chain(cycles(model)).chain(fragmentation(job, model)).collect()
}

/// A model's call was recorded, and no backward pass ever went through it.
fn unused_gradients(model: &Model<'_>) -> Vec<Hint> {
    // Small blocks are only sampled in the whole process's account, so the exact ones say what was used.
    let (mut used, mut processes) = (HashSet::new(), HashSet::new());
    for process in model.sources.iter().map(|it| it.process).filter(|it| processes.insert(it.identity.pid)) {
        for site in process.accounts.iter().flat_map(|account| account.sites()) {
            let source = Source { process, site, purpose: Default::default() };
            let caller = source
                .frames()
                .skip_while(|frame| frame.kind != FrameKind::Backward)
                .take(2)
                .collect::<Vec<_>>();
            // One that could not be tied to its forward line might have gone through anything.
            let is_untied = caller.get(1).is_none_or(|frame| frame.name == "_engine_run_backward");
            if !caller.is_empty() && is_untied && site.allocated_bytes >= LEAST_BYTES {
                return Vec::new();
            }
            used.extend(
                caller
                    .first()
                    .into_iter()
                    .flat_map(|_| [source.outermost_call(), None])
                    .map(|it| (process.identity.pid, it)),
            );
        }
    }
    let mut calls: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (number, source) in model.sources.iter().enumerate() {
        let (stacks, call) = (&source.process.stacks, source.outermost_call());
        // A job that died in its first pass might have gone on to use them.
        let had_time = source.process.ending == Some(Ending::Status(0)) || source.site.allocations > 2;
        let is_used = used.contains(&(source.process.identity.pid, call)) || source.purpose.is_backward;
        if is_recorded(stacks, source.site.stack) && had_time && !is_used {
            calls.entry(call.and_then(|call| stacks.own_line(call)).map(key)).or_default().push(number);
        }
    }
    let hint = |numbers: Vec<usize>| {
        let largest =
            numbers.iter().map(|&number| &model.sources[number]).max_by_key(|it| it.mean_bytes())?;
        // An operation still needs its input and its output.
        let shares = numbers.iter().map(|&number| (number, 0.0)).collect();
        let predicted =
            model.predict(&Effect { shares, scratch: 2 * largest.mean_bytes(), ..Effect::default() });
        let (stacks, saved) = (&largest.process.stacks, model.total.saturating_sub(predicted));
        let line = stacks.own_line(largest.outermost_call().unwrap_or(largest.site.stack))?;
        let text = format!(
            "Run {} under torch.no_grad(): autograd keeps {} there, for a backward pass that never comes.",
            short_position(stacks, line),
            ByteSize(saved)
        );
        model
            .is_worth(saved)
            .then(|| Hint::new("unused_gradients", line.into(), [model.total, predicted], text))
    };
    calls.into_values().filter_map(hint).collect()
}

/// Several of a line's blocks at a time were freed only by the garbage collector.
fn cycles(model: &Model<'_>) -> Vec<Hint> {
    let mut lines: BTreeMap<_, (Effect, &Source<'_>)> = BTreeMap::new();
    for (number, source) in model.sources.iter().enumerate() {
        let (Source { process, site, .. }, block) = (source, source.mean_bytes());
        let garbage = process.roles.get(&(site.stack, Role::Garbage)).filter(|&&bytes| bytes >= 3 * block);
        let Some((garbage, line)) = garbage.zip(process.stacks.own_line(site.stack)) else { continue };
        let most = site.windows.iter().map(|it| it.most_bytes).fold(*garbage, u64::max) + block;
        // Cycles that have grown old wait for a rarer collection, so one may free only a part of them.
        let kept = if 4 * garbage >= most { 2 * block } else { most - garbage };
        lines
            .entry(key(line))
            .or_insert((Effect::default(), source))
            .0
            .shares
            .insert(number, kept as f64 / most as f64);
    }
    let hint = |(effect, source): (Effect, &Source<'_>)| {
        let (stacks, predicted) = (&source.process.stacks, model.predict(&effect));
        let (line, saved) = (stacks.own_line(source.site.stack)?, model.total.saturating_sub(predicted));
        let text = format!(
            "Break the reference cycle that keeps what {} makes, or call gc.collect() after each use: {} waits for the garbage collector.",
            short_position(stacks, line),
            ByteSize(saved)
        );
        model
            .is_worth(saved)
            .then(|| Hint::new("reference_cycle", line.into(), [model.total, predicted], text))
    };
    lines.into_values().filter_map(hint).collect()
}

/// A device's allocator held much more than was ever live.
fn fragmentation(job: &Job, model: &Model<'_>) -> Option<Hint> {
    let (place @ Place::Device(_), peak) = (model.place, model.total) else { return None };
    let reserved = job
        .processes
        .iter()
        .filter_map(|it| it.account(place)?.peak_reserved_bytes)
        .reduce(u64::saturating_add)?;
    let advice = match job.kind {
        Kind::Snapshot => "Run `tenure replay` on this file to see what tenure would reserve",
        _ => "Set TENURE_DEVICE_LIMIT to make the pool pack tighter",
    };
    let text = format!(
        "{advice}: on {place}, {} was reserved for a peak of {}.",
        ByteSize(reserved),
        ByteSize(peak)
    );
    let hint = Hint::new("fragmentation", Location::default(), [reserved, peak], text);
    (hint.bytes >= LEAST_IDLE_BYTES.max(peak / LEAST_IDLE_SHARE)).then_some(hint)
}
