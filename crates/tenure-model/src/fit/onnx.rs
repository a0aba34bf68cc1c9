//! Picks among the ways to write an ONNX model: by their predicted sessions, and by running them where it can.

use super::refusal;
use super::report::{Divided, FitReport, Tradeoff, spread};
use super::trial::{Outcome, Trials};
use crate::content::Content;
use crate::error::Result;
use crate::onnx::{self, Choice, Fitter};
use crate::splitting::Division;
use crate::{Error, Model, Options, Session};

/// The share of the arena's budget below which the search does not go at first.
const FLOOR: f64 = 0.2;
/// This much more time buys room for error, down to that share of the budget.
const HEADROOM_TIME: f64 = 0.02;
const HEADROOM: f64 = 0.75;
/// Predictions have a margin, so where they can be checked, those up to this much above the budget are tried.
const HOPE: f64 = 1.05;
/// If the smallest rewriting misses by no more than this, one that is predicted to be larger may still fit.
const DOUBT: f64 = 1.1;
/// Another process may need this much more than the one that was measured.
const NOISE: f64 = 1.03;
const NOISE_BYTES: u64 = 512 << 10;
/// A model that only ONNX Runtime loads is taken if the others are this much slower.
const UNPORTABLE: f64 = 1.08;
const MAX_TRIALS: usize = 6;
/// After each of the first few misses, a rewriting that is at most so much slower is tried before any slower one.
const CHEAP: f64 = 1.1;
const CHEAP_TRIALS: usize = 2;

type Priced<'a> = (Choice<'a>, Session);

/// A rewriting, and what is known of its runs.
struct Found<'a> {
    choice: Choice<'a>,
    content: Content,
    outcome: Outcome,
}

pub fn fit(model: &Model, ram: u64, options: &Options) -> Result<(Content, FitReport)> {
    with_forms(model, options, |forms| {
        let (base, undivided) = (&forms[0], Division::default());
        let (whole, mut trials) = (whole(base, &undivided), Trials::new(model, base, options));
        let original = trials.original(base.original());
        let found = match options.forced {
            Some(number) => forced(forms, number)?,
            None if needed(&original.session) <= ram => None,
            None => best(forms, ram, &mut trials)?
                .filter(|it| needed(&it.outcome.session) < needed(&original.session)),
        };
        let (result, outcome) =
            found.as_ref().map_or((whole, original), |it| (divided(&it.choice), it.outcome));
        let (before, after) = (original.session, outcome.session);
        if needed(&after) > ram {
            let refusal =
                refusal::for_onnx(ram, reachable(&after), &after, base.obstacle.as_deref(), &result, options);
            let remarks: String =
                trials.warnings.iter().map(|warning| format!(". Note that {warning}")).collect();
            return Err(Error::new(refusal.kind(), format!("{refusal}{remarks}")));
        }
        let content = found
            .as_ref()
            .map_or_else(|| Content::quote(&model.bytes, &model.bytes), |it| it.content.clone());
        let mut report = FitReport {
            changed: found.is_some(),
            measured_time_ratio: outcome.seconds.zip(original.seconds).map(|(after, before)| after / before),
            portable: found.as_ref().is_none_or(|it| it.choice.is_portable()),
            session: Some(after),
            original_session: Some(before),
            outputs_compared: outcome.is_compared,
            ..FitReport::new(model, &content, [&whole, &result], [before.bytes(), after.bytes()])
        };
        report.warnings.append(&mut trials.warnings);
        Ok((content, report))
    })
}

pub fn tradeoffs(model: &Model, options: &Options) -> Result<Vec<Tradeoff>> {
    let model = &if options.python.is_some() { model.whole()? } else { model.clone() };
    with_forms(model, options, |forms| {
        let (base, undivided) = (&forms[0], Division::default());
        let (whole, mut trials) = (whole(base, &undivided), Trials::new(model, base, options));
        let predicted @ [_, worst] = base.original();
        let original = worst.bytes().max(reachable(&trials.original(predicted).session));
        let smaller = frontier(forms, 0, 0);
        // No size is offered that the smallest rewriting would miss.
        let mut least = 0;
        if let Some((choice, predicted)) =
            smaller.last().filter(|it| it.1.bytes() < original && trials.can_run())
        {
            least = trials.result(&choice.write()?, *predicted).map_or(0, |it| reachable(&it.session));
        }
        let mut found = vec![Tradeoff::new(&whole, &whole, original)];
        found.extend(smaller.iter().map(|(choice, session)| Tradeoff {
            portable: choice.is_portable(),
            ..Tradeoff::new(&whole, &divided(choice), session.bytes().max(least))
        }));
        found.dedup_by(|later, earlier| later.ram_bytes >= earlier.ram_bytes);
        Ok(spread(found, |it| it.ram_bytes, 1))
    })
}

/// The first form is the model as it is.
fn with_forms<T>(
    model: &Model,
    options: &Options,
    work: impl for<'a> FnOnce(&'a [Fitter<'a>]) -> Result<T>,
) -> Result<T> {
    let parsed = onnx::parse(&model.bytes)?;
    let base = Fitter::new(&model.bytes, &parsed, options)?;
    let forms = base.forms();
    let models: Vec<_> = forms.iter().flat_map(|form| form.model(&model.bytes)).collect();
    let others = models.iter().flat_map(|form| Fitter::new(&model.bytes, form, options));
    work(&[base].into_iter().chain(others).collect::<Vec<_>>())
}

fn whole<'a>(fitter: &'a Fitter, division: &'a Division) -> Divided<'a> {
    Divided { network: &fitter.network, division, time: fitter.network.time() }
}

fn divided<'a>(choice: &'a Choice) -> Divided<'a> {
    Divided { time: choice.time, ..whole(choice.fitter, &choice.division) }
}

/// The least `ram` that a session is sure to fit in.
fn needed(session: &Session) -> u64 {
    if session.is_measured { (session.bytes() as f64 * NOISE) as u64 } else { session.bytes() }
}

/// The least `ram` that it is sure to fit in when it is tried again.
fn reachable(session: &Session) -> u64 {
    if session.is_measured { (needed(session) as f64 * NOISE) as u64 + NOISE_BYTES } else { session.bytes() }
}

/// What counts against a choice: its time, and that another runtime could not load it.
fn demerit(choice: &Choice) -> f64 {
    choice.time * if choice.is_portable() { 1.0 } else { UNPORTABLE }
}

/// The choices that no other beats in both memory and demerit, from the best. It ends where one fits in `ram`
/// with room to spare.
fn frontier<'a>(forms: &'a [Fitter<'a>], floor: u64, ram: u64) -> Vec<Priced<'a>> {
    let mut choices: Vec<_> = forms.iter().flat_map(|form| form.choices(floor)).collect();
    choices.sort_by(|a, b| a.time.total_cmp(&b.time));
    let (mut all, mut least, mut last) = (Vec::new(), u64::MAX, f64::INFINITY);
    for choice in choices {
        if choice.time > last {
            break;
        }
        for (choice, session) in choice.priced(least) {
            least = least.min(if choice.is_portable() { session.bytes() } else { u64::MAX });
            if session.bytes() as f64 <= ram as f64 * HEADROOM {
                last = last.min(demerit(&choice));
            }
            all.push((choice, session));
        }
    }
    all.sort_by(|a, b| demerit(&a.0).total_cmp(&demerit(&b.0)));
    all.dedup_by(|later, earlier| later.1.bytes() >= earlier.1.bytes());
    all
}

/// The quickest rewriting that fits, or else the smallest.
fn best<'a>(forms: &'a [Fitter<'a>], ram: u64, trials: &mut Trials) -> Result<Option<Found<'a>>> {
    let [_, Session { input_bytes, model_bytes, .. }] = forms[0].original();
    let floor = (ram.saturating_sub(input_bytes + model_bytes) as f64 * FLOOR) as u64;
    let mut left = frontier(forms, floor, ram);
    if floor > 0 && left.last().is_none_or(|least| least.1.bytes() > ram) {
        left = frontier(forms, 0, ram);
    }
    let (mut least, mut goal) =
        (None::<Found>, if trials.can_run() { (ram as f64 * HOPE) as u64 } else { ram });
    for trial in 0..MAX_TRIALS {
        let Some(at) = pick(&left, goal, forms[0].network.time()) else { break };
        let (choice, predicted) = left.remove(at);
        let content = choice.write()?;
        let Some(outcome) = trials.result(&content, predicted) else {
            // Another form rounds otherwise, and all of its rewritings do.
            left.retain(|it| {
                std::ptr::eq(choice.fitter, &forms[0]) || !std::ptr::eq(choice.fitter, it.0.fitter)
            });
            continue;
        };
        let bytes = needed(&outcome.session);
        let is_cheap = |it: &&Priced| trial < CHEAP_TRIALS && demerit(&it.0) <= demerit(&choice) * CHEAP;
        let cheap_bytes = left[at..].iter().take_while(is_cheap).last().map_or(0, |it| it.1.bytes());
        if least.as_ref().is_none_or(|least| bytes < needed(&least.outcome.session)) {
            least = Some(Found { choice, content, outcome });
        }
        let is_hopeless = !outcome.session.is_measured || bytes as f64 > ram as f64 * DOUBT;
        if bytes <= ram || at == left.len() && is_hopeless {
            break;
        }
        // The others are probably off by as much.
        goal = goal.min(predicted.bytes().saturating_sub(bytes - ram).max(cheap_bytes));
    }
    Ok(least)
}

/// The place of the choice to try: the quickest that fits with room to spare, or else the smallest.
fn pick(frontier: &[Priced], ram: u64, whole_time: f64) -> Option<usize> {
    let first_within = |bytes: f64| frontier.partition_point(|it| it.1.bytes() as f64 > bytes);
    let Some((quickest, _)) = frontier.get(first_within(ram as f64)) else {
        return frontier.len().checked_sub(1);
    };
    let affordable =
        frontier.partition_point(|it| demerit(&it.0) <= demerit(quickest) + HEADROOM_TIME * whole_time);
    Some(first_within(ram as f64 * HEADROOM).min(affordable.saturating_sub(1)))
}

fn forced<'a>(forms: &'a [Fitter<'a>], number: usize) -> Result<Option<Found<'a>>> {
    let mut choices: Vec<_> = forms.iter().flat_map(|form| form.choices(0)).collect();
    choices.sort_by_key(|choice| choice.division.bytes());
    let choice = number.checked_rem(choices.len()).map(|at| choices.swap_remove(at));
    let Some(mut variants) = choice.map(|it| it.priced(u64::MAX)) else { return Ok(None) };
    let (choice, session) = variants.swap_remove(number % variants.len());
    Ok(Some(Found { content: choice.write()?, outcome: Outcome::predicted(session), choice }))
}
