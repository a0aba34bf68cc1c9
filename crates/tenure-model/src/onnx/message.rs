//! Writes the messages of `onnx.proto`. The numbers are its field numbers.

use super::element::Element;
use super::proto::NodeProto;
use super::wire::{fields, push_varint};
use crate::content::Content;
use crate::graph::Dim;

const NODE_INPUT: u64 = 1;
const NODE_OUTPUT: u64 = 2;
const NODE_NAME: u64 = 3;
pub const GRAPH_NAME: u64 = 2;
pub const GRAPH_INPUT: u64 = 11;
pub const GRAPH_OUTPUT: u64 = 12;
pub const GRAPH_VALUE_INFO: u64 = 13;

#[derive(Clone, Debug, Default)]
pub struct Message(pub Content);

impl Message {
    fn head(mut self, key: u64, value: u64) -> Self {
        let mut bytes = Vec::new();
        push_varint(&mut bytes, key);
        push_varint(&mut bytes, value);
        self.0.push(&bytes);
        self
    }

    pub fn int(self, field: u64, value: i64) -> Self {
        self.head(field << 3, value as u64)
    }

    pub fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.head(field << 3 | 2, bytes.as_ref().len() as u64);
        message.0.push(bytes.as_ref());
        message
    }

    pub fn texts(self, field: u64, texts: &[impl AsRef<str>]) -> Self {
        texts.iter().fold(self, |message, text| message.bytes(field, text.as_ref()))
    }

    pub fn child(self, field: u64, child: Self) -> Self {
        self.head(field << 3 | 2, child.0.len()).join(child)
    }

    pub fn children(self, field: u64, children: impl IntoIterator<Item = Self>) -> Self {
        children.into_iter().fold(self, |message, child| message.child(field, child))
    }

    /// Adds the other's fields.
    pub fn join(mut self, other: Self) -> Self {
        self.0.append(other.0);
        self
    }
}

pub fn node(kind: &str, inputs: &[impl AsRef<str>], outputs: &[impl AsRef<str>]) -> Message {
    Message::default().texts(NODE_INPUT, inputs).texts(NODE_OUTPUT, outputs).bytes(4, kind)
}

/// A node of `file` under new names.
pub fn copy(
    file: &[u8],
    node: &NodeProto,
    name: &str,
    inputs: &[impl AsRef<str>],
    outputs: &[&str],
) -> Message {
    let head =
        Message::default().texts(NODE_INPUT, inputs).texts(NODE_OUTPUT, outputs).bytes(NODE_NAME, name);
    let rest = fields(node.message)
        .flatten()
        .filter(|it| ![NODE_INPUT, NODE_OUTPUT, NODE_NAME].contains(&it.number));
    rest.fold(head, |copy, field| copy.join(Message(Content::quote(file, field.record))))
}

pub fn with_int(node: Message, name: &str, value: i64) -> Message {
    node.child(5, Message::default().bytes(1, name).int(3, value).int(20, 2))
}

pub fn with_ints(node: Message, name: &str, values: &[Dim]) -> Message {
    let list =
        values.iter().fold(Message::default().bytes(1, name), |list, &value| list.int(8, value as i64));
    node.child(5, list.int(20, 7))
}

pub fn with_graph(node: Message, name: &str, graph: Message) -> Message {
    node.child(5, Message::default().bytes(1, name).child(6, graph).int(20, 5))
}

/// A Constant node, which unlike an initializer may stand in a subgraph of any version of the format.
pub fn constant(name: &str, element: Element, shape: &[usize], data: &[u8]) -> Message {
    let tensor = shape.iter().fold(Message::default(), |tensor, &size| tensor.int(1, size as i64));
    let value =
        Message::default().bytes(1, "value").child(5, tensor.int(2, element.0).bytes(9, data)).int(20, 4);
    node("Constant", &[""; 0], &[name]).child(5, value)
}

/// A constant list of 64-bit integers.
pub fn ints(name: &str, values: &[Dim]) -> Message {
    let data: Vec<_> = values.iter().flat_map(|&value| (value as i64).to_le_bytes()).collect();
    constant(name, Element::INT64, &[values.len()], &data)
}

pub fn size(size: Dim) -> Message {
    Message::default().int(1, size as i64)
}

pub fn symbol(name: &str) -> Message {
    Message::default().bytes(2, name)
}

/// An empty message stands for an unknown size.
pub fn tensor_type(element: Element, shape: Option<impl IntoIterator<Item = Message>>) -> Message {
    let shape = shape.map(|sizes| Message::default().children(1, sizes));
    Message::default().child(1, Message::default().int(1, element.0).children(2, shape))
}

pub fn value_info(name: &str, kind: Message) -> Message {
    Message::default().bytes(1, name).child(2, kind)
}
