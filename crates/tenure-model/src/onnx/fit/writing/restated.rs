//! Operators that are told their output's shape, which must be stated anew for a piece.

use super::arithmetic::{list, number};
use super::scopes::Scopes;
use crate::graph::{Dim, TensorId, product};
use crate::onnx::element::Element;
use crate::onnx::fit::analysis::Source;
use crate::onnx::message::{self, Message};
use crate::onnx::node::Node;
use crate::onnx::operators::resized_axes;
use crate::onnx::size::Size;
use crate::splitting::{Rule, Window};

/// A node whose first input is a piece. Where its loop has one turn, the piece is the whole tensor, and
/// the rules need not hold. So each shape must be right in both cases.
pub struct Restated<'a> {
    pub source: &'a Source<'a>,
    pub node: &'a Node<'a>,
    pub rules: &'a [&'a Rule],
    pub input: TensorId,
    pub output: TensorId,
    pub piece: &'a str,
}

/// A Squeeze with no axes would drop a piece's single row, so it becomes a Reshape.
pub fn is_reshape(node: &Node) -> bool {
    node.kind() == "Reshape"
        || (node.kind() == "Squeeze" && node.list("axes", 1).is_ok_and(|axes| axes.is_none()))
}

/// The position of the input that states the shape.
pub fn position(node: &Node) -> Option<usize> {
    match node.kind() {
        "Reshape" | "Expand" => Some(1),
        "Resize" => node.shape(3).is_ok_and(|sizes| product(sizes) > 0).then_some(3),
        _ => None,
    }
}

impl Restated<'_> {
    fn old(&self) -> &[Size] {
        self.source.sizes(self.input)
    }

    fn new_sizes(&self) -> &[Size] {
        self.source.sizes(self.output)
    }

    /// The input's axis that an axis of the output is cut with.
    fn cut(&self, axis: usize) -> Option<(usize, Window)> {
        let rule = self.rules.iter().find(|rule| rule.axis == axis)?;
        Some((rule.input(0)?, rule.window))
    }

    /// The piece's size along an axis of the output.
    fn size(&self, scopes: &mut Scopes, axis: usize) -> String {
        let new = &self.new_sizes()[axis];
        let Some((from, Window { stride, spread, .. })) = self.cut(axis) else {
            return number(scopes, self.source, new);
        };
        let (old, own) = (&self.old()[from], scopes.size(self.piece, from));
        if old * spread == new * stride {
            return scopes.linear(&own, spread, 0, stride);
        }
        // It lacks the same share of the output as of the input.
        let [old, new] = [old, new].map(|size| number(scopes, self.source, size));
        let lacking = scopes.apply("Sub", &[&old, &own]);
        let lacking = scopes.apply("Mul", &[&lacking, &new]);
        let lacking = scopes.divide(&lacking, &old);
        scopes.apply("Sub", &[&new, &lacking])
    }

    /// The shape is a constant where it can be, which runtimes fuse best.
    pub fn reshape(&self, scopes: &mut Scopes, output: &str) -> Message {
        let (old, new) = (self.old(), self.new_sizes());
        let fixed = |axis: usize| new[axis].constant().filter(|_| self.cut(axis).is_none());
        let is_alone = (0..new.len()).filter(|&axis| fixed(axis).is_none()).count() == 1;
        // A zero repeats the input's size.
        let repeats = |axis: usize| {
            let mut cuts = self.rules.iter().filter(|rule| rule.axis == axis || rule.input(0) == Some(axis));
            old.get(axis) == Some(&new[axis]) && cuts.all(|rule| rule.input(0) == Some(rule.axis))
        };
        let constant = |axis| fixed(axis).or(is_alone.then_some(-1)).or(repeats(axis).then_some(0));
        if let Some(constants) = (0..new.len()).map(constant).collect::<Option<Vec<_>>>() {
            return message::node("Reshape", &[self.piece, &scopes.ints(&constants)], &[output]);
        }
        // A size that turns out to be zero must mean what it did. No axis is repeated by a zero here: ONNX
        // Runtime would turn a single computed size into -1, which fails beside an empty axis.
        let allows_zero = self.node.int("allowzero", 0) != 0;
        let stated = self.node.int_data(1).unwrap_or_default();
        let size = |axis: usize| match fixed(axis) {
            Some(constant) => scopes.ints(&[constant]),
            None if !allows_zero && stated.get(axis) == Some(&-1) => scopes.ints(&[-1]),
            None => self.size(scopes, axis),
        };
        let sizes: Vec<_> = (0..new.len()).map(size).collect();
        let node = message::node("Reshape", &[self.piece, &scopes.concat(&sizes)], &[output]);
        if allows_zero { message::with_int(node, "allowzero", 1) } else { node }
    }

    /// Puts a new shape among the inputs of an Expand or a Resize.
    pub fn restate(&self, scopes: &mut Scopes, inputs: &mut Vec<String>) {
        let (old, new) = (self.old(), self.new_sizes());
        if self.node.kind() == "Expand" {
            // A size of 1 leaves the piece's own.
            let size = |axis: usize| match self.cut(axis) {
                Some((from, _)) => (&new[axis] - &old[from]).if_zero(1, &new[axis]),
                None => new[axis].clone(),
            };
            inputs[1] = list(scopes, self.source, &(0..new.len()).map(size).collect::<Vec<_>>());
            return;
        }
        let axes = resized_axes(self.node).unwrap_or_default();
        let factors: Option<Vec<Dim>> =
            axes.iter().map(|&axis| (&new[axis] / &old[axis]).constant()).collect();
        match factors
            .filter(|factors| axes.iter().zip(factors).all(|(&at, &times)| &old[at] * times == new[at]))
        {
            // Only constant scales keep the runtime's blocked layout.
            Some(factors) => {
                let scales: Vec<_> =
                    factors.iter().flat_map(|&factor| (factor as f32).to_le_bytes()).collect();
                inputs.splice(2.., [scopes.constant(Element::FLOAT, &[axes.len()], &scales)]);
            }
            None => {
                let sizes: Vec<_> = axes.iter().map(|&axis| self.size(scopes, axis)).collect();
                inputs[3] = scopes.concat(&sizes);
            }
        }
    }
}
