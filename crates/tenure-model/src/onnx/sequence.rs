//! Operators on sequences and optional values. An optional value is planned as if it were there.

use std::rc::Rc;

use super::element::Element;
use super::node::{Node, Outcome, Stop, axis};
use super::operators::concatenated;
use super::outputs::Inferred;
use super::value::{MAX_ITEMS_IN_SEQUENCE, Sequence, Shape, Value};
use crate::graph::Dim;

/// The output, if the node is one of these. It starts from `blank`.
pub fn infer(node: &Node, blank: &Value) -> Option<Inferred> {
    let element = match node.kind() {
        "SequenceLength" => Element::INT64,
        "OptionalHasElement" => Element::BOOL,
        "SequenceEmpty" => Element(node.int("dtype", Element::FLOAT.0.into()) as i64),
        _ => node.optional(0).map_or(Element::FLOAT, |input| input.element),
    };
    let mut output = Value { element, ..blank.clone() };
    let passes_on = || Ok(Value { varies: blank.varies, ..node.input(0)?.clone() });
    let is_sequence = node.optional(0).is_some_and(|input| input.sequence.is_some());
    let makes_sequence = matches!(
        node.kind(),
        "SequenceEmpty" | "SequenceConstruct" | "SequenceInsert" | "SequenceErase" | "SplitToSequence"
    );
    output.sequence = makes_sequence.then(Sequence::default);
    let value = match Some(node.kind()).filter(|_| node.is_standard())? {
        "Identity" if is_sequence => passes_on(),
        "Optional" if node.optional(0).is_none() => Ok(Value { shape: vec![0], ..output.clone() }),
        "Optional" | "OptionalGetElement" => passes_on(),
        "OptionalHasElement" => Ok(output.clone()),
        "SequenceEmpty" | "SequenceConstruct" => {
            output.clone().holding(node.inputs.iter().flatten().map(|item| item.shape[..].into()).collect())
        }
        "SequenceInsert" | "SequenceErase" => edit(node, output.clone()),
        "SplitToSequence" => split(node, output.clone()),
        "SequenceLength" => length(node, output.clone()),
        "SequenceAt" => item(node, output.clone()),
        "ConcatFromSequence" => concat(node, output.clone()),
        _ => return None,
    };
    Some(value.map_or_else(|stop| Inferred::new(output, Err(stop)), Inferred::known))
}

fn sequence<'a>(node: &'a Node) -> Outcome<&'a Sequence> {
    Ok(node.input(0)?.sequence.as_ref().ok_or("its input is not a sequence")?)
}

/// Where an input points in the sequence, if every run agrees. `extra` is 1 where it may point past the end.
fn position(node: &Node, input: usize, extra: usize) -> Outcome<Option<usize>> {
    let count = sequence(node)?.items.len();
    let is_settled = !node.input(0)?.is_bound && node.optional(input).is_none_or(|it| !it.is_bound);
    let at = node.int_scalar_or(input, (count + extra) as Dim - 1).ok().filter(|_| is_settled);
    let checked = |at: Dim| {
        let index = usize::try_from(if at < 0 { at + count as Dim } else { at }).ok();
        Ok(index.filter(|&index| index < count + extra).ok_or(format!("its sequence has no item {at}"))?)
    };
    at.map(checked).transpose()
}

fn edit(node: &Node, mut output: Value) -> Outcome<Value> {
    let mut items = sequence(node)?.items.to_vec();
    if node.kind() == "SequenceInsert" {
        let (new, at) = (node.input(1)?, position(node, 2, 1)?);
        items.insert(at.unwrap_or(items.len()), new.shape[..].into());
        output.element = new.element;
        // The sizes are right, but their order may not be.
        output.is_bound |= at.is_none() && node.optional(2).is_some();
    } else if let Some(at) = position(node, 1, 0)? {
        items.remove(at);
    } else {
        output.is_bound = true;
    }
    output.holding(items)
}

fn split(node: &Node, output: Value) -> Outcome<Value> {
    let shape = node.shape(0)?;
    let at = axis(node.int("axis", 0), shape.len())?;
    let (total, most) = (shape[at], MAX_ITEMS_IN_SEQUENCE + 1);
    let sizes: Shape = match node.optional(1).map(|sizes| &sizes.shape[..]) {
        None | Some([]) => {
            let each = Some(node.int_scalar_or(1, 1)?)
                .filter(|&each| each > 0)
                .ok_or("its split is not positive")?;
            (0..(total + each - 1) / each).take(most).map(|part| each.min(total - part * each)).collect()
        }
        Some(_) => node.int_data(1)?,
    };
    if sizes.len() < most && (sizes.iter().sum::<Dim>() != total || sizes.iter().any(|&size| size < 0)) {
        return Err(format!("it cannot split {total} into parts of the sizes given").into());
    }
    let drops_axis = node.optional(1).is_none() && node.int("keepdims", 1) == 0;
    let part =
        |size: Dim| [&shape[..at], &[size][usize::from(drops_axis)..], &shape[at + 1..]].concat().into();
    let runs = sizes.chunk_by(Dim::eq).flat_map(|run| std::iter::repeat_n(part(run[0]), run.len()));
    output.holding(runs.collect::<Vec<Rc<[Dim]>>>())
}

fn length(node: &Node, output: Value) -> Outcome<Value> {
    Ok(output.with_data(Some(vec![sequence(node)?.items.len() as f64])))
}

fn item(node: &Node, mut output: Value) -> Outcome<Value> {
    let sequence = sequence(node)?;
    output.shape = match position(node, 1, 0)? {
        Some(at) => sequence.items[at].to_vec(),
        None => {
            output.is_bound |= !sequence.is_uniform();
            sequence.largest_item().ok_or(Stop::DependsOnData)?
        }
    };
    Ok(output)
}

fn concat(node: &Node, mut output: Value) -> Outcome<Value> {
    let part = |item: &Rc<[Dim]>| {
        let mut shape = item.to_vec();
        if node.int("new_axis", 0) != 0 {
            shape.insert(axis(node.int("axis", 0), shape.len() + 1)?, 1);
        }
        Ok(Some(Value::new(output.element, shape)))
    };
    let inputs = sequence(node)?.items.iter().map(part).collect::<Outcome<_>>()?;
    let shape = concatenated(&node.with_inputs(inputs));
    output.shape = shape.map_err(|stop| if output.is_bound { Stop::DependsOnData } else { stop })?;
    Ok(output)
}
