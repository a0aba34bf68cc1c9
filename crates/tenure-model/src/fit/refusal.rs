//! Says what keeps a model from fitting, and what to try next.

use super::report::Divided;
use crate::graph::{Storage, TensorId};
use crate::splitting::{Entry, Split};
use crate::{Error, ErrorKind, Options, Ram, Session};

const LARGEST_NAMED: usize = 4;
/// A smaller loaded model is mostly the runtime itself.
const HEAVY_MODEL: u64 = 24 << 20;

pub fn for_tflite(
    ram: u64,
    least_bytes: u64,
    arena: &Ram,
    obstacle: Option<&str>,
    least: &Divided,
    options: &Options,
) -> Error {
    let has_floats = least
        .network
        .tensors
        .iter()
        .any(|it| it.storage == Storage::Arena && it.bits == 32 && it.shape.len() > 2);
    let steps = [
        (options.unrolled, "leave out --unrolled"),
        (options.target.is_none(), "name your --target"),
        (has_floats, "quantise it to int8"),
        (true, "convert it for a smaller input"),
    ];
    let parts = format!("the interpreter's records are {}", arena.record_bytes);
    refusal(ram, least_bytes, &parts, cause(obstacle, least), &steps)
}

pub fn for_onnx(
    ram: u64,
    least_bytes: u64,
    session: &Session,
    obstacle: Option<&str>,
    least: &Divided,
    options: &Options,
) -> Error {
    let Session { input_bytes, model_bytes, loading_bytes, arena_bytes, output_bytes, is_measured } =
        *session;
    let (loaded, how) = (
        model_bytes + loading_bytes.saturating_sub(arena_bytes),
        if is_measured { "measured" } else { "predicted" },
    );
    let parts = format!(
        "the inputs are {input_bytes}, the loaded model {loaded} and the arena {arena_bytes}, as {how}"
    );
    let is_the_model = loaded > HEAVY_MODEL && (loaded > ram || loaded > arena_bytes + input_bytes);
    let cause = match () {
        _ if obstacle.is_none() && loaded > ram => {
            "The loaded model alone is too large, with about 10 MiB for the runtime itself".into()
        }
        _ if obstacle.is_none() && 3 * output_bytes > arena_bytes => {
            format!("The outputs are {output_bytes} bytes, and exist twice while their pieces are joined")
        }
        _ => cause(obstacle, least),
    };
    let steps = [
        (is_the_model, "quantise its weights"),
        (is_the_model, "save them as external data, which the runtime maps and need not copy"),
        (loaded < ram && options.dims.len() + options.shapes.len() > 0, "give smaller sizes"),
        (true, "run it under `tenure run --ram`, which keeps idle memory on disk"),
    ];
    refusal(ram, least_bytes, &parts, cause, &steps)
}

fn cause(obstacle: Option<&str>, least: &Divided) -> String {
    obstacle
        .map(|it| format!("It is left alone, because {it}"))
        .or_else(|| bottleneck(least))
        .unwrap_or("It has no operator".into())
}

fn refusal(ram: u64, least_bytes: u64, parts: &str, cause: String, steps: &[(bool, &str)]) -> Error {
    let steps: Vec<_> = steps.iter().filter(|step| step.0).map(|step| step.1).collect();
    let message = format!(
        "it does not fit in {ram} bytes; the least found is {least_bytes}, of which {parts}. {cause}. To go lower: {}",
        steps.join("; or ")
    );
    Error::new(ErrorKind::DoesNotFit { least_bytes }, message)
}

/// Says which operator holds a division's peak, and with what.
fn bottleneck(&Divided { network, division, .. }: &Divided) -> Option<String> {
    let (step, _) = division.loads(network).into_iter().enumerate().rev().max_by_key(|&(_, load)| load)?;
    let entries = division.entries(network);
    let (range, place) =
        match entries.iter().filter_map(Entry::split).find(|split| split.stage.range.contains(&step)) {
            Some(Split { stage, .. }) => {
                let [first, last] = [stage.range.start, stage.range.end - 1].map(|step| network.label(step));
                (stage.range.clone(), format!("{first} to {last}, which run in pieces"))
            }
            None if network.steps[step].rules.is_empty() => {
                (step..step + 1, network.label(step) + ", which cannot be split")
            }
            None => (step..step + 1, network.label(step)),
        };
    let mut whole = network.live_around(range);
    whole.retain(|&tensor| network.tensors[tensor].storage == Storage::Arena);
    whole.sort_by_key(|&tensor| std::cmp::Reverse(network.bytes(tensor)));
    let describe = |&tensor: &TensorId| {
        let index = network.tensors[tensor].index.map(|index| format!("#{index} ")).unwrap_or_default();
        format!("{index}{:?} ({} bytes)", network.tensors[tensor].name, network.bytes(tensor))
    };
    let mut names: Vec<_> = whole.iter().take(LARGEST_NAMED).map(describe).collect();
    names.extend((whole.len() > LARGEST_NAMED).then(|| format!("and {} more", whole.len() - LARGEST_NAMED)));
    Some(format!("The peak is at {place}. These must be whole there: {}", names.join(", ")))
}
