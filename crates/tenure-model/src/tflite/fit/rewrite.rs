//! Writes a divided network as a model of builtin operators.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::draft::{Draft, Index, Subgraph, joining, plain};
use super::guard::Unchecked;
use super::survey::Survey;
use super::turn::{ENTRY_LENGTH, Turn};
use crate::error::Result;
use crate::graph::{Dim, Storage, TensorId};
use crate::splitting::{Entry, Network, Split, Style};
use crate::tflite::flatbuffer::File;
use crate::tflite::prepend::Value;
use crate::tflite::schema::{BOOL_TYPE, INT32_TYPE, options};

/// The most inputs that CONCATENATION takes.
const MAX_JOINED: usize = 10;

pub fn rewrite(bytes: &[u8], survey: &Survey, network: &Network, entries: &[Entry]) -> Result<Vec<u8>> {
    let file = File::new(bytes);
    let mut draft = Draft::new(file.root()?, network, survey)?;
    let mut main = draft.main();
    main.vacancies = vacancies(&draft, network, entries);
    let mut unchecked = Unchecked::new(&draft);
    for entry in entries {
        match entry {
            Entry::Whole(step) => {
                unchecked.follow(&network.steps[*step]);
                main.operators.push(draft.old_operator(network.steps[*step].operator));
            }
            Entry::Split(split) => {
                unchecked.check(&mut draft, &mut main, &split.stage.as_step(), network.style)?;
                let write = if network.style == Style::Unrolled { unroll } else { add_loop };
                write(&mut draft, &mut main, network, split)?;
            }
        }
    }
    draft.finish(bytes, main)
}

/// The tensors that leave the main graph.
fn vacancies(draft: &Draft, network: &Network, entries: &[Entry]) -> Vec<usize> {
    let main = &draft.graph.subgraphs[0];
    let mut kept: BTreeSet<_> = main.inputs.iter().chain(&main.outputs).copied().collect();
    let stays = |&tensor: &TensorId| network.style == Style::Unrolled || is_carried(draft, tensor);
    for entry in entries {
        match entry {
            Entry::Whole(step) => kept.extend(network.steps[*step].operands()),
            Entry::Split(split) => kept.extend(split.stage.as_step().operands().filter(stays)),
        }
    }
    let all: BTreeSet<_> = network.steps.iter().flat_map(|step| step.operands()).collect();
    (&all - &kept).into_iter().rev().collect()
}

/// Whether a loop that reads it gets it from the main graph.
fn is_carried(draft: &Draft, tensor: TensorId) -> bool {
    draft.graph.tensors[tensor].storage == Storage::Arena
}

fn unroll(draft: &mut Draft, main: &mut Subgraph, network: &Network, split: &Split) -> Result<()> {
    let wholes: HashMap<_, _> =
        split.stage.as_step().operands().map(|tensor| (tensor, tensor as Index)).collect();
    let mut parts = BTreeMap::<TensorId, Vec<(Index, Vec<Dim>)>>::new();
    for turn in 0..split.cuts[0].turns() {
        Turn::new((draft, main), (network, split), &[vec![turn]], None, wholes.clone()).write(
            |_, tensor, piece, region| {
                parts.entry(tensor).or_default().push((piece, region.shape));
                Ok(())
            },
        )?;
    }
    for (tensor, axis) in
        split.stage.body.results().filter_map(|piece| Some((piece.tensor, piece.spans[0]?.axis)))
    {
        let mut parts = parts.remove(&tensor).unwrap_or_default();
        while parts.len() > 1 {
            let joined: Vec<_> = parts.drain(..MAX_JOINED.min(parts.len())).collect();
            let mut shape = joined[0].1.clone();
            shape[axis] = joined.iter().map(|(_, shape)| shape[axis]).sum();
            let output = if parts.is_empty() {
                tensor as Index
            } else {
                main.add(Value::Table(draft.like(tensor, &shape)?))
            };
            let inputs: Vec<_> = joined.iter().map(|&(part, _)| part).collect();
            main.operators.push(draft.operator("CONCATENATION", &inputs, &[output], joining(axis)));
            parts.insert(0, (output, shape));
        }
    }
    Ok(())
}

/// A WHILE carries a counter, the tensors that the stage reads, and its results as they fill.
fn add_loop(draft: &mut Draft, main: &mut Subgraph, network: &Network, split: &Split) -> Result<()> {
    let whole = split.stage.as_step();
    let sources: Vec<_> =
        whole.inputs.iter().flatten().copied().filter(|&it| is_carried(draft, it)).collect();
    let carried = [&sources[..], &whole.outputs].concat();
    let copy = |draft: &Draft, tensor: TensorId| {
        draft.like(tensor, &network.tensors[tensor].shape).map(Value::Table)
    };
    let counter = || Value::Table(plain(INT32_TYPE, &[1]));
    let called = |draft: &Draft| {
        let mut graph = Subgraph::default();
        graph.tensors = [Ok(counter())]
            .into_iter()
            .chain(carried.iter().map(|&it| copy(draft, it)))
            .collect::<Result<_>>()?;
        Result::<_>::Ok(graph)
    };
    let inputs: Vec<Index> = (0..=carried.len() as Index).collect();
    let turns = split.cuts.iter().fold(vec![Vec::new()], |outer: Vec<Vec<Dim>>, cut| {
        outer.iter().flat_map(|outer| (0..cut.turns()).map(|turn| [&outer[..], &[turn]].concat())).collect()
    });
    let name = format!("pieces_from_{}", split.stage.range.start);

    let mut condition = called(draft)?;
    let end = draft.list(&mut condition, &[ENTRY_LENGTH * turns.len() as Dim]);
    let goes_on = condition.add(Value::Table(plain(BOOL_TYPE, &[1])));
    condition.operators.push(draft.operator("LESS", &[0, end], &[goes_on], None));
    let condition =
        draft.add_subgraph(condition, format!("{name}_condition"), [inputs.clone(), vec![goes_on]]);

    let mut body = called(draft)?;
    let mut turn = Turn::new(
        (draft, &mut body),
        (network, split),
        &turns,
        Some(0),
        carried.iter().copied().zip(1..).collect(),
    );
    turn.write(|turn, tensor, piece, region| {
        let (origin, updated) = (turn.look_up(&region.origins), turn.graph.add(copy(turn.draft, tensor)?));
        turn.add("DYNAMIC_UPDATE_SLICE", &[turn.wholes[&tensor], piece, origin], updated);
        turn.wholes.insert(tensor, updated);
        Ok(())
    })?;
    let mut outputs: Vec<_> = carried.iter().map(|tensor| turn.wholes[tensor]).collect();
    outputs.insert(0, body.add(counter()));
    let length = draft.list(&mut body, &[ENTRY_LENGTH]);
    body.operators.push(draft.operator("ADD", &[0, length], &outputs[..1], Some((options::ADD, Vec::new()))));
    let body = draft.add_subgraph(body, format!("{name}_body"), [inputs, outputs]);

    let (mut inputs, mut outputs) = (vec![draft.list(main, &[0])], vec![main.add(counter())]);
    for &source in &sources {
        inputs.push(source as Index);
        outputs.push(main.add(copy(draft, source)?));
    }
    // The pads come last, so that nothing else runs while the results hold their room.
    let seeds = whole.outputs.iter().map(|&result| seed(draft, main, network, &sources, result));
    for (seed, &result) in seeds.collect::<Result<Vec<_>>>()?.into_iter().zip(&whole.outputs) {
        inputs.push(blank(draft, main, seed, result)?);
        outputs.push(result as Index);
    }
    let options = (options::WHILE, vec![(0, Value::Number(condition)), (1, Value::Number(body))]);
    main.operators.push(draft.operator("WHILE", &inputs, &outputs, Some(options)));
    Ok(())
}

/// The shape with one element, or with one for each item of a dynamic batch.
fn seed_shape(draft: &Draft, tensor: TensorId) -> Vec<Dim> {
    let sizes = draft.graph.tensors[tensor].shape.iter().enumerate();
    sizes.map(|(axis, &size)| if axis == 0 && draft.survey.is_batched(tensor) { size } else { 1 }).collect()
}

/// A tensor of that shape, like `result`, with any contents. A dynamic batch is taken from the loop's `sources`.
fn seed(
    draft: &mut Draft,
    main: &mut Subgraph,
    network: &Network,
    sources: &[TensorId],
    result: TensorId,
) -> Result<Index> {
    let shape = seed_shape(draft, result);
    if !draft.survey.is_batched(result) {
        return draft.zeros(main, result, &shape);
    }
    let mut source = result;
    for step in network.steps.iter().rev() {
        if step.outputs.contains(&source) && !sources.contains(&source) {
            source = step
                .inputs
                .iter()
                .flatten()
                .copied()
                .find(|&it| draft.survey.is_batched(it))
                .unwrap_or(source);
        }
    }
    let own = seed_shape(draft, source);
    let inputs = [source as Index, draft.list(main, &vec![0; own.len()]), draft.sizes(main, source, &own)];
    let mut seed = draft.then(main, "SLICE", &inputs, (source, &own), None)?;
    if own != shape {
        let sizes = draft.sizes(main, result, &shape);
        seed = draft.then(main, "RESHAPE", &[seed, sizes], (source, &shape), None)?;
    }
    if !(draft.is_float(source)? && draft.is_float(result)?) {
        seed = draft.then(main, "CAST", &[seed], (result, &shape), None)?;
    }
    Ok(seed)
}

/// A tensor like `result`, for the loop to fill. Unlike FILL, padding a seed works for every type.
fn blank(draft: &mut Draft, main: &mut Subgraph, seed: Index, result: TensorId) -> Result<Index> {
    let shape = &draft.graph.tensors[result].shape;
    let padding: Vec<_> =
        shape.iter().zip(seed_shape(draft, result)).flat_map(|(size, own)| [0, size - own]).collect();
    let padding = draft.constant(main, &[shape.len() as Dim, 2], &padding);
    draft.then(main, "PAD", &[seed, padding], (result, shape), None)
}
