//! Makes a model fail where a split would meet other sizes than it was made for.
//!
//! LiteRT lets its caller resize even an input whose signature is static, and the pieces would then cover only part of
//! a tensor. So the tensor is sliced from its last stored element to its end, and what that gives goes to operators
//! that take only a single element. They are of the kinds that the split needs anyway, and nothing reads their results.

use std::collections::HashSet;

use super::draft::{Draft, Index, Subgraph, joining};
use crate::error::Result;
use crate::graph::{Dim, TensorId};
use crate::splitting::{Step, Style};
use crate::tflite::prepend::Value;
use crate::tflite::schema::tensor::SHAPE_SIGNATURE;

/// More inputs than LiteRT's default delegate takes. It would drop an operator whose result is not read.
const JOINED: usize = 6;

/// The tensors whose shapes follow those of the model's inputs, and that nothing has checked.
pub struct Unchecked(HashSet<TensorId>);

impl Unchecked {
    pub fn new(draft: &Draft) -> Self {
        Self(draft.graph.subgraphs[0].inputs.iter().copied().collect())
    }

    /// For an operator that runs whole.
    pub fn follow(&mut self, step: &Step) {
        if step.inputs.iter().flatten().any(|input| self.0.contains(input)) {
            self.0.extend(&step.outputs);
        }
    }

    /// For a split, as one step.
    pub fn check(&mut self, draft: &mut Draft, main: &mut Subgraph, step: &Step, style: Style) -> Result<()> {
        for &source in step.inputs.iter().flatten() {
            if draft.survey.is_movable(source) && self.0.remove(&source) {
                check(draft, main, source, style)?;
            }
        }
        Ok(())
    }
}

fn check(draft: &mut Draft, main: &mut Subgraph, tensor: TensorId, style: Style) -> Result<()> {
    let mut last: Vec<_> = draft.graph.tensors[tensor].shape.iter().map(|size| size - 1).collect();
    let (mut shape, mut rest) = (vec![1; last.len()], vec![-1; last.len()]);
    if last.is_empty() || last.contains(&-1) {
        return Ok(());
    }
    if draft.survey.is_batched(tensor) {
        (last[0], rest[0]) = (0, 1);
    }
    let (last, rest) = (draft.list(main, &last), draft.list(main, &rest));
    // Unless it is declared dynamic, some releases keep the stored shape, whatever the input's.
    let mut corner = draft.like(tensor, &shape)?;
    corner.retain(|&(field, _)| field != SHAPE_SIGNATURE);
    corner.push((SHAPE_SIGNATURE, Value::Ints(vec![-1; shape.len()])));
    let mut corner = main.add(Value::Table(corner));
    main.operators.push(draft.operator("SLICE", &[tensor as Index, last, rest], &[corner], None));
    if style != Style::Unrolled {
        // An update must be no larger than what it updates. Its position is clamped.
        let one = draft.zeros(main, tensor, &shape)?;
        for inputs in [[one, corner, last], [corner, one, last]] {
            draft.then(main, "DYNAMIC_UPDATE_SLICE", &inputs, (tensor, &shape), None)?;
        }
        return Ok(());
    }
    if shape.len() == 1 {
        shape.push(1);
        let inputs = [corner, draft.list(main, &shape)];
        corner = draft.then(main, "RESHAPE", &inputs, (tensor, &shape), None)?;
    }
    let mut inputs = [draft.zeros(main, tensor, &shape)?; JOINED];
    inputs[0] = corner;
    // Each compares all axes but its own.
    for axis in 0..2 {
        let mut joined = shape.clone();
        joined[axis] = JOINED as Dim;
        draft.then(main, "CONCATENATION", &inputs, (tensor, &joined), joining(axis))?;
    }
    Ok(())
}
