//! Follows the short lists of whole numbers from which a model computes its shapes.

use crate::graph::Dim;
use crate::onnx::element::Element;
use crate::onnx::fold;
use crate::onnx::operators::Operands;
use crate::onnx::size::Size;
use crate::onnx::value::{Value, generate};

pub const MAX_LENGTH: usize = 64;

/// The elements of a node's only output, whose shape never changes.
pub fn evaluate(node: &Operands, output: &Value) -> Option<Vec<Size>> {
    let is_integer = |value: &Value| matches!(value.element, Element::INT64 | Element::INT32);
    let input = node.optional(0).filter(|_| node.is_standard())?;
    match node.kind() {
        "Shape" => {
            // Measuring a shape of 0, 1, 2 and so on shows which axes are taken.
            let axes = Value::new(input.element, (0..input.shape.len() as Dim).collect());
            pick(node.sizes(0).ok()?, fold::evaluate(&node.with_inputs(vec![Some(axes)]), output, 0))
        }
        "Size" => Some(vec![Size::product(node.sizes(0).ok()?)]),
        "Cast" if is_integer(output) || output.element == Element::FLOAT => Some(node.followed(0)?.to_vec()),
        "Concat" => moved(node, node.shapes.len(), output),
        "Identity" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Expand" | "Tile" | "Transpose"
        | "Slice" | "Gather" => moved(node, 1, output),
        "Where" => each(node, output, |it| Some(it.first()?.if_zero(it.get(2)?, it.get(1)?))),
        // Floats are rounded.
        _ if !is_integer(input) => None,
        "ReduceProd" if input.shape.len() == 1 && node.int("noop_with_empty_axes", 0) == 0 => {
            Some(vec![Size::product(node.followed(0)?)])
        }
        kind => each(node, output, |operands| {
            Some(match (kind, operands) {
                ("Neg", [a]) => a * -1,
                ("Add", [a, b]) => a + b,
                ("Sub", [a, b]) => a - b,
                ("Mul", [a, b]) => a * b,
                ("Div", [a, b]) => a / b,
                ("Mod", [a, b]) if a.is_at_least(0) && b.is_at_least(1) => {
                    (a - a / b * b).known_at_least(Some(0))
                }
                ("Min", [a, b]) => a.minimum(b),
                ("Max", [a, b]) => a.maximum(b),
                ("Equal", [a, b]) => (a - b).if_zero(1, 0),
                _ => return None,
            })
        }),
    }
}

fn pick(sizes: &[Size], indices: Option<Vec<f64>>) -> Option<Vec<Size>> {
    indices?.into_iter().map(|index| sizes.get(index as usize).cloned()).collect()
}

/// The elements of the first `count` inputs, and the inputs with each of those replaced by its index.
fn numbered(node: &Operands, count: usize) -> Option<(Vec<Size>, Vec<Option<Value>>)> {
    let (mut sizes, mut inputs) = (Vec::new(), node.inputs.clone());
    for (position, input) in inputs.iter_mut().enumerate().take(count) {
        let start = sizes.len();
        sizes.extend_from_slice(node.followed(position)?);
        input.as_mut()?.data = Some((start..sizes.len()).map(|index| index as f64).collect());
    }
    Some((sizes, inputs))
}

/// Runs an operator that only moves the elements of its first `count` inputs.
fn moved(node: &Operands, count: usize, output: &Value) -> Option<Vec<Size>> {
    let (sizes, inputs) = numbered(node, count)?;
    let indices = Value::new(Element::INT64, output.shape.clone());
    pick(&sizes, fold::evaluate(&node.with_inputs(inputs), &indices, 0))
}

fn each(node: &Operands, output: &Value, apply: impl Fn(&[Size]) -> Option<Size>) -> Option<Vec<Size>> {
    let ((sizes, inputs), mut results) = (numbered(node, node.inputs.len())?, Vec::new());
    generate(&output.shape, |at| {
        let indices = inputs.iter().flatten().map(|input| input.broadcast_at(at)).collect();
        results.push(apply(&pick(&sizes, indices)?)?);
        Some(0.0)
    })?;
    Some(results)
}
