//! Writes the nodes of a form.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::graph::Dim;
use crate::onnx::element::Element;
use crate::onnx::fit::analysis::Source;
use crate::onnx::message::{self, Message};
use crate::onnx::proto;

/// From this opset, a mean takes its axes as an input.
const AXES_OPSET: i64 = 18;

/// A node as it is stored.
pub type Record<'a> = Cow<'a, [u8]>;

pub struct Editor<'a, 'b> {
    pub source: &'b Source<'a>,
    /// The operators that a replacement has taken over, besides its own.
    pub dropped: HashSet<usize>,
    /// The operators that move down to their first reader.
    pub delayed: HashSet<usize>,
    /// Each with its operator, if it is an old one.
    records: Vec<(Option<usize>, Record<'a>)>,
    prefix: String,
}

impl<'a, 'b> Editor<'a, 'b> {
    pub fn new(source: &'b Source<'a>) -> Self {
        Self {
            source,
            dropped: HashSet::new(),
            delayed: HashSet::new(),
            records: Vec::new(),
            prefix: source.unused_prefix("form"),
        }
    }

    pub fn finish(self) -> Vec<Record<'a>> {
        let (mut waiting, mut done) = (Vec::new(), Vec::new());
        for (operator, record) in self.records {
            match operator {
                Some(operator) if self.dropped.contains(&operator) => {}
                Some(operator) if self.delayed.contains(&operator) => {
                    waiting.push((self.source.proto(operator).outputs[0], record))
                }
                _ => emit(record, &mut waiting, &mut done),
            }
        }
        done.extend(waiting.into_iter().map(|it| it.1));
        done
    }

    pub fn keep(&mut self, operator: usize) {
        self.records.push((Some(operator), self.source.proto(operator).message.into()));
    }

    pub fn push(&mut self, node: Message) {
        self.records.push((None, node.0.to_vec(&[]).into()));
    }

    /// Writes a node, given the name of its output, and returns that name.
    fn named(&mut self, node: impl FnOnce(&str) -> Message) -> String {
        let name = format!("{}{}", self.prefix, self.records.len());
        self.push(node(&name));
        name
    }

    /// Writes an operator on other inputs. Its output gets a new name, unless it is to keep its own.
    pub fn repeat(&mut self, operator: usize, inputs: &[impl AsRef<str>], keeps_output: bool) -> String {
        let proto = self.source.proto(operator);
        self.named(|new| {
            let (output, name) = if keeps_output { (proto.outputs[0], proto.name) } else { (new, new) };
            message::copy(&[], proto, name, inputs, &[output])
        })
    }

    pub fn apply(&mut self, kind: &str, inputs: &[&str]) -> String {
        self.named(|name| message::node(kind, inputs, &[name]))
    }

    pub fn concat(&mut self, lists: &[&str]) -> String {
        self.named(|name| message::with_int(message::node("Concat", lists, &[name]), "axis", 0))
    }

    pub fn ints(&mut self, values: &[Dim]) -> String {
        self.named(|name| message::ints(name, values))
    }

    pub fn floats(&mut self, values: &[f64]) -> String {
        let data: Vec<_> = values.iter().flat_map(|&value| (value as f32).to_le_bytes()).collect();
        self.named(|name| message::constant(name, Element::FLOAT, &[values.len()], &data))
    }

    pub fn reshape(&mut self, input: &str, shape: &[Dim]) -> String {
        let shape = self.ints(shape);
        self.apply("Reshape", &[input, &shape])
    }

    /// It keeps the axes, with a size of 1.
    pub fn mean(&mut self, input: &str, axes: &[Dim]) -> String {
        if self.source.opset() < AXES_OPSET {
            return self.named(|name| {
                message::with_ints(message::node("ReduceMean", &[input], &[name]), "axes", axes)
            });
        }
        let axes = self.ints(axes);
        self.apply("ReduceMean", &[input, &axes])
    }
}

/// Adds a node, after the waiting ones whose outputs it reads. A shape needs no tensor.
fn emit<'a>(record: Record<'a>, waiting: &mut Vec<(&str, Record<'a>)>, done: &mut Vec<Record<'a>>) {
    for input in
        proto::parse_node(&record).iter().filter(|node| node.kind != "Shape").flat_map(|node| &node.inputs)
    {
        if let Some(at) = waiting.iter().position(|it| it.0 == *input) {
            emit(waiting.remove(at).1, waiting, done);
        }
    }
    done.push(record);
}
