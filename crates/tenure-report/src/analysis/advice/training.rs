//! What a model can trade for memory: the size of its batch, a second forward pass, and its optimiser.

use std::collections::{BTreeMap, BTreeSet};

use tenure::ByteSize;
use tenure_profile::{Frame, FrameKind};

use super::hint::Hint;
use super::model::{Effect, Model, Source};
use crate::analysis::lines::Location;

const BATCH_DIVISORS: [u32; 4] = [2, 4, 8, 16];
/// A prediction must be this share below the target, for a smaller change to be enough.
const MARGIN_SHARE: u64 = 25;
/// Repeated modules are looked for down to this depth.
const LEVELS: usize = 3;
const MOST_NAMES: usize = 4;

pub fn trade_offs(model: &Model<'_>, target: Option<u64>) -> Vec<Hint> {
    let forward = model.at_peak_of(|source| source.purpose.is_activation && !source.purpose.is_backward);
    let largest =
        model.sources.iter().zip(&forward).filter(|it| it.0.purpose.is_activation).max_by_key(|it| it.1);
    let Some((largest, _)) = largest else { return Vec::new() };
    let location =
        Location::of(&largest.process.stacks, largest.outermost_call().unwrap_or(largest.site.stack));
    let hint = |kind, predicted, text| Hint::new(kind, location.clone(), [model.total, predicted], text);
    let trains =
        model.sources.iter().any(|source| source.purpose.is_backward || source.frames().any(is_recording));

    let (divisor, predicted) = smaller_batch(model, &Effect::default(), target);
    let batch = |divisor| match trains {
        true => format!(
            "Divide the batch by {divisor}, and accumulate the gradients of {divisor} such batches for each step"
        ),
        false => format!("Divide the batch by {divisor}"),
    };
    let caveat = if trains {
        " The results stay the same, but for rounding, dropout and batch normalisation."
    } else {
        ""
    };
    let mut hints = vec![hint("smaller_batch", predicted, format!("{}.{caveat}", batch(divisor)))];
    let checkpoints = (0..LEVELS).filter(|_| trains).flat_map(|level| checkpoints(model, &forward, level));
    hints.extend(
        checkpoints.min_by_key(|it| it.0).map(|(predicted, text)| hint("checkpointing", predicted, text)),
    );
    if let Some((effect, state)) = leaner_optimizer(model) {
        let lean = "use an optimiser with little state, such as Adafactor or SGD without momentum";
        let why = format!("This one keeps {state}. The model will learn differently.");
        let step = model.sources.iter().find(|it| it.purpose.is_optimizer);
        let location = step.map(|it| Location::of(&it.process.stacks, it.site.stack)).unwrap_or_default();
        hints.push(Hint {
            location,
            ..hint("leaner_optimizer", model.predict(&effect), format!("U{}. {why}", &lean[1..]))
        });
        if target.is_some_and(|size| hints.iter().all(|hint| hint.predicted_bytes > size)) {
            let (divisor, predicted) = smaller_batch(model, &effect, target);
            let text = format!("{}; and {lean}. {why}", batch(divisor));
            hints.push(hint("smaller_batch_and_leaner_optimizer", predicted, text));
        }
    }
    hints
}

fn is_recording(frame: &Frame) -> bool {
    frame.kind == FrameKind::Recorded
}

fn shares(model: &Model<'_>, share: impl Fn(&Source<'_>) -> Option<f64>) -> foldhash::HashMap<usize, f64> {
    model.sources.iter().enumerate().filter_map(|(number, source)| Some((number, share(source)?))).collect()
}

/// The least divisor that reaches the target on top of another change, or after which little is left to gain; and its prediction.
fn smaller_batch(model: &Model<'_>, other: &Effect, target: Option<u64>) -> (u32, u64) {
    let predict = |divisor: u32| {
        let mut shares =
            shares(model, |source| source.purpose.is_activation.then(|| 1.0 / f64::from(divisor)));
        shares.extend(&other.shares);
        (
            divisor,
            model.predict(&Effect { shares, spares_state: true, accumulates: true, ..Effect::default() }),
        )
    };
    let mut best = predict(BATCH_DIVISORS[0]);
    for &divisor in &BATCH_DIVISORS[1..] {
        let next = target.filter(|size| best.1 > size - size / MARGIN_SHARE).map(|_| predict(divisor));
        match next.filter(|next| model.is_worth(best.1.saturating_sub(next.1))) {
            Some(next) => best = next,
            None => break,
        }
    }
    best
}

fn leaner_optimizer(model: &Model<'_>) -> Option<(Effect, ByteSize)> {
    let state = model.at_peak_of(|source| source.purpose.is_optimizer);
    let bytes = model.sources.iter().zip(state).filter(|it| it.0.purpose.is_optimizer).map(|it| it.1).sum();
    let shares = shares(model, |source| source.purpose.is_optimizer.then_some(0.0));
    (bytes > 0).then(|| (Effect { shares, ..Effect::default() }, ByteSize(bytes)))
}

/// One of a model's repeated modules, in one process.
#[derive(Default)]
struct Layer {
    /// The sources of its forward pass, and what they hold at its end.
    numbers: Vec<usize>,
    bytes: u64,
    is_in_a_sequence: bool,
}

/// The predictions and the texts for checkpointing the numbered modules at a depth: each alone, and in runs.
fn checkpoints(model: &Model<'_>, forward: &[u64], level: usize) -> Vec<(u64, String)> {
    let mut layers: BTreeMap<(u32, &str, &str), Layer> = BTreeMap::new();
    for (number, source) in
        model.sources.iter().enumerate().filter(|it| it.1.purpose.is_activation && !it.1.purpose.is_backward)
    {
        let mut modules: Vec<_> = source.frames().filter(|frame| frame.kind == FrameKind::Module).collect();
        modules.reverse();
        let numbered = modules.iter().enumerate().filter_map(|(at, module)| {
            let (parent, index) = module.detail.rsplit_once('.').filter(|it| it.1.parse::<u32>().is_ok())?;
            Some((parent, index, modules[..at].last().is_some_and(|it| it.name == "Sequential")))
        });
        let Some((parent, index, is_in_a_sequence)) = numbered.into_iter().nth(level) else { continue };
        let layer = layers.entry((source.process.identity.pid, parent, index)).or_default();
        layer.numbers.push(number);
        (layer.bytes, layer.is_in_a_sequence) = (layer.bytes + forward[number], is_in_a_sequence);
    }
    let processes = layers.keys().map(|key| key.0).collect::<BTreeSet<_>>().len().max(1);
    let parents: BTreeSet<_> = layers.keys().map(|key| key.1).collect();
    let count = layers.len() / processes;
    let predict = |run: usize| {
        let mut effect = Effect { spares_state: true, is_free_when_full: run == 1, ..Effect::default() };
        let mut inner = Vec::new();
        for layer in layers.values() {
            // Its output is the last large block that it makes.
            let large = layer.numbers.iter().copied().filter(|&number| forward[number] > layer.bytes / 100);
            let output = large.max_by_key(|&number| model.sources[number].site.last_clock);
            // If its line has made other blocks too, it is taken to be the layer's smallest large one.
            let sizes = layer.numbers.iter().map(|&it| model.sources[it].mean_bytes());
            let smallest = sizes.filter(|&bytes| bytes > layer.bytes / 100).min().unwrap_or(0);
            let size = |it: usize| {
                if forward[it] < model.sources[it].mean_bytes() * 3 / 2 { forward[it] } else { smallest }
            };
            let kept = output.map_or(0, size) / run as u64;
            effect.shares.extend(layer.numbers.iter().map(|&number| (number, 0.0)));
            effect.shares.extend(output.map(|it| (it, kept as f64 / forward[it] as f64)));
            inner.push(layer.bytes - kept);
        }
        let (largest, mean) =
            (inner.iter().max().copied().unwrap_or(0), inner.iter().sum::<u64>() / inner.len() as u64);
        effect.scratch = processes as u64 * largest.max(mean * run as u64);
        model.predict(&effect)
    };
    let names: Vec<_> = parents.iter().take(MOST_NAMES).map(|parent| format!("`{parent}`")).collect();
    let names = names.join(", ") + if parents.len() > MOST_NAMES { " and the like" } else { "" };
    let cost = "The results stay the same, and a step takes about a third longer.";
    let each = (count > 1).then(|| {
        let how = "torch.utils.checkpoint, or a transformers model's gradient_checkpointing_enable()";
        (predict(1), format!("Checkpoint each module in {names}, with {how}. {cost}"))
    });
    let segments = count.isqrt();
    let in_runs = (segments > 1 && parents.len() == 1 && layers.values().all(|layer| layer.is_in_a_sequence))
        .then(|| {
            (
                predict(count / segments),
                format!("Checkpoint {names} in {segments} segments, with checkpoint_sequential. {cost}"),
            )
        });
    each.into_iter().chain(in_runs).collect()
}
