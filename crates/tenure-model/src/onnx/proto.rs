//! The messages of `onnx.proto`, as far as planning needs them. The numbers are its field numbers.

use std::collections::HashMap;

use super::element::Element;
use super::wire::{Field, fields};
use crate::Error;
use crate::error::Result;
use crate::graph::{Dim, MAX_DEPTH, MAX_ITEMS};

/// The most fields and numbers that are looked at. Weights do not count.
const MAX_FIELDS: usize = 8 * MAX_ITEMS;
pub const MODEL_GRAPH: u64 = 7;
pub const GRAPH_NODE: u64 = 1;
pub const GRAPH_INITIALIZER: u64 = 5;
pub const TENSOR_RAW_DATA: u64 = 9;

/// Versions by domain.
pub type Opsets<'a> = HashMap<&'a str, i64>;

#[derive(Default)]
pub struct ModelProto<'a> {
    /// Of the file's format.
    pub version: i64,
    pub graph: GraphProto<'a>,
    pub opsets: Opsets<'a>,
    /// By domain, name and overload.
    pub functions: HashMap<[&'a str; 3], Function<'a>>,
}

#[derive(Default)]
pub struct Function<'a> {
    pub body: GraphProto<'a>,
    pub defaults: Vec<Attribute<'a>>,
    pub opsets: Opsets<'a>,
}

#[derive(Default)]
pub struct GraphProto<'a> {
    pub nodes: Vec<NodeProto<'a>>,
    pub initializers: Vec<TensorProto<'a>>,
    pub inputs: Vec<ValueInfo<'a>>,
    pub outputs: Vec<ValueInfo<'a>>,
    pub value_info: Vec<ValueInfo<'a>>,
}

#[derive(Default)]
pub struct NodeProto<'a> {
    /// As it is stored.
    pub message: &'a [u8],
    pub name: &'a str,
    pub kind: &'a str,
    pub domain: &'a str,
    pub overload: &'a str,
    /// An omitted one has an empty name.
    pub inputs: Vec<&'a str>,
    pub outputs: Vec<&'a str>,
    pub attributes: Vec<Attribute<'a>>,
}

/// A single number is held as a list of one.
#[derive(Default)]
pub struct Attribute<'a> {
    pub name: &'a str,
    /// In a function: the caller's attribute that this one stands for.
    pub reference: &'a str,
    pub ints: Vec<i64>,
    pub floats: Vec<f64>,
    pub text: &'a [u8],
    /// How many strings it lists.
    pub strings: usize,
    pub tensor: Option<Box<TensorProto<'a>>>,
    pub graph: Option<Box<GraphProto<'a>>>,
}

#[derive(Default)]
pub struct TensorProto<'a> {
    pub name: &'a str,
    pub element: Element,
    pub shape: Vec<Dim>,
    pub is_external: bool,
    /// Kept as stored, since few tensors' values matter. Empty for a sparse tensor.
    message: &'a [u8],
}

#[derive(Default)]
pub struct ValueInfo<'a> {
    pub name: &'a str,
    pub element: Option<Element>,
    /// A sequence's starts with its length, which is never stated.
    pub shape: Option<Vec<Dimension<'a>>>,
    pub is_sequence: bool,
}

#[derive(Clone, Copy)]
pub enum Dimension<'a> {
    Size(Dim),
    Symbol(&'a str),
    Unnamed,
}

impl TensorProto<'_> {
    /// Up to `count` values, if they are in the file.
    pub fn values(&self, count: usize) -> Option<Vec<f64>> {
        let mut values = Vec::new();
        for field in fields(self.message) {
            let (field, left) = (field.ok()?, count - values.len());
            match field.number {
                4 => values.extend(field.floats().take(left)),
                5 | 7 | 11 => {
                    for stored in field.ints().take(left) {
                        values.push(self.element.value_of(stored.ok()? as u64)?);
                    }
                }
                TENSOR_RAW_DATA | 10 => {
                    for bytes in
                        field.bytes.chunks_exact(self.element.bits()?.div_ceil(8) as usize).take(left)
                    {
                        let stored = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                        values.push(self.element.value_of(stored)?);
                    }
                }
                _ => {}
            }
        }
        Some(values)
    }
}

/// ONNX has no magic number, but a model starts with one of its own fields: nearly always the version.
pub fn has_signature(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 1..64, ..] | [0x12 | 0x3a | 0x42, _, ..])
}

pub fn parse(bytes: &[u8]) -> Result<ModelProto<'_>> {
    let (mut model, mut graphs) = (ModelProto::default(), 0);
    Parser { fields: 0, depth: 0 }.each(bytes, |parser, field| {
        match field.number {
            1 => model.version = field.int()?,
            MODEL_GRAPH => (model.graph, graphs) = (parser.graph(field.bytes)?, graphs + 1),
            8 => parser.opset(field.bytes, &mut model.opsets)?,
            25 => model.functions.extend([parser.function(field.bytes)?]),
            _ => {}
        }
        Ok(())
    })?;
    match graphs {
        1 if model.opsets.is_empty() => Err(Error::damaged("it imports no operator set")),
        1 => Ok(model),
        _ => Err(Error::damaged(format_args!("it has {graphs} main graphs"))),
    }
}

pub fn parse_node(message: &[u8]) -> Result<NodeProto<'_>> {
    Parser { fields: 0, depth: 1 }.node(message)
}

/// Permutes the main graph's nodes in `copy`. Its other fields stay among them, and its size the same.
pub fn reorder(bytes: &[u8], order: &[usize], copy: &mut [u8]) -> Result<()> {
    let mut end = 0;
    for field in fields(bytes) {
        let field = field?;
        end += field.record.len();
        if field.number == MODEL_GRAPH {
            let parts = fields(field.bytes).collect::<Result<Vec<_>>>()?;
            let nodes: Vec<_> = parts.iter().filter(|part| part.number == GRAPH_NODE).collect();
            if nodes.len() != order.len() {
                return Err(Error::bad_input("the model has changed since it was planned"));
            }
            let mut ordered = order.iter().map(|&position| nodes[position]);
            let mut at = end - field.bytes.len();
            for part in &parts {
                let part = if part.number == GRAPH_NODE { ordered.next().unwrap_or(part) } else { part };
                copy[at..at + part.record.len()].copy_from_slice(part.record);
                at += part.record.len();
            }
        }
    }
    Ok(())
}

fn domain(field: Field<'_>) -> Result<&str> {
    field.text().map(|name| if name == "ai.onnx" { "" } else { name })
}

/// Forests and support vector machines keep their weights, millions of them, in attributes.
fn lists_weights(attribute: &str) -> bool {
    let prefixes = ["nodes_", "class_", "target_", "leaf_", "support_vectors", "coefficients"];
    prefixes.iter().any(|prefix| attribute.starts_with(prefix))
}

struct Parser {
    fields: usize,
    depth: usize,
}

impl Parser {
    fn count(&mut self, fields: usize) -> Result<()> {
        self.fields += fields;
        if self.fields > MAX_FIELDS { Err(Error::too_many(MAX_FIELDS, "fields")) } else { Ok(()) }
    }

    fn each<'a>(
        &mut self,
        message: &'a [u8],
        mut read: impl FnMut(&mut Self, Field<'a>) -> Result<()>,
    ) -> Result<()> {
        fields(message).try_for_each(|field| self.count(1).and_then(|()| read(self, field?)))
    }

    /// Builds a message from its fields.
    fn message<'a, T: Default>(
        &mut self,
        message: &'a [u8],
        mut read: impl FnMut(&mut Self, &mut T, Field<'a>) -> Result<()>,
    ) -> Result<T> {
        // An empty message takes two bytes of the file, and far more here.
        self.count(1)?;
        let mut built = T::default();
        self.each(message, |parser, field| read(parser, &mut built, field))?;
        Ok(built)
    }

    fn ints<T: From<i64>>(&mut self, field: Field, list: &mut Vec<T>) -> Result<()> {
        field.ints().try_for_each(|int| {
            list.push(int?.into());
            self.count(1)
        })
    }

    fn opset<'a>(&mut self, message: &'a [u8], opsets: &mut Opsets<'a>) -> Result<()> {
        let (name, version) = self.message(message, |_, opset: &mut (&str, i64), field| {
            match field.number {
                1 => opset.0 = domain(field)?,
                2 => opset.1 = field.int()?,
                _ => {}
            }
            Ok(())
        })?;
        opsets.insert(name, version);
        Ok(())
    }

    fn function<'a>(&mut self, message: &'a [u8]) -> Result<([&'a str; 3], Function<'a>)> {
        self.message(message, |parser, (key, function): &mut ([&str; 3], Function), field| {
            let named = || field.text().map(|name| ValueInfo { name, ..ValueInfo::default() });
            match field.number {
                1 => key[1] = field.text()?,
                4 => function.body.inputs.push(named()?),
                5 => function.body.outputs.push(named()?),
                7 => function.body.nodes.push(parser.node(field.bytes)?),
                9 => parser.opset(field.bytes, &mut function.opsets)?,
                10 => key[0] = domain(field)?,
                11 => function.defaults.push(parser.attribute(field.bytes)?),
                13 => key[2] = field.text()?,
                _ => {}
            }
            Ok(())
        })
    }

    fn graph<'a>(&mut self, message: &'a [u8]) -> Result<GraphProto<'a>> {
        if self.depth > MAX_DEPTH {
            return Err(Error::too_many(MAX_DEPTH, "nested subgraphs"));
        }
        self.depth += 1;
        let graph = self.message(message, |parser, graph: &mut GraphProto, field| {
            match field.number {
                GRAPH_NODE => graph.nodes.push(parser.node(field.bytes)?),
                GRAPH_INITIALIZER => graph.initializers.push(parser.tensor(field.bytes)?),
                11 => graph.inputs.push(parser.value_info(field.bytes)?),
                12 => graph.outputs.push(parser.value_info(field.bytes)?),
                13 => graph.value_info.push(parser.value_info(field.bytes)?),
                15 => graph.initializers.push(parser.sparse_tensor(field.bytes)?),
                _ => {}
            }
            Ok(())
        });
        self.depth -= 1;
        graph
    }

    fn node<'a>(&mut self, message: &'a [u8]) -> Result<NodeProto<'a>> {
        self.message(message, |parser, node: &mut NodeProto, field| {
            node.message = message;
            match field.number {
                1 => node.inputs.push(field.text()?),
                2 => node.outputs.push(field.text()?),
                3 => node.name = field.text()?,
                4 => node.kind = field.text()?,
                5 => node.attributes.push(parser.attribute(field.bytes)?),
                7 => node.domain = domain(field)?,
                8 => node.overload = field.text()?,
                _ => {}
            }
            Ok(())
        })
    }

    fn attribute<'a>(&mut self, message: &'a [u8]) -> Result<Attribute<'a>> {
        self.count(1)?;
        let mut attribute = Attribute::default();
        for field in fields(message) {
            let field = field?;
            if matches!(field.number, 7..=9) && lists_weights(attribute.name) {
                continue;
            }
            self.count(1)?;
            match field.number {
                1 => attribute.name = field.text()?,
                2 | 7 => {
                    self.count(field.bytes.len() / 4).map(|()| attribute.floats.extend(field.floats()))?
                }
                3 | 8 => self.ints(field, &mut attribute.ints)?,
                4 => attribute.text = field.bytes,
                5 => attribute.tensor = Some(self.tensor(field.bytes)?.into()),
                6 => attribute.graph = Some(self.graph(field.bytes)?.into()),
                9 => attribute.strings += 1,
                21 => attribute.reference = field.text()?,
                22 => attribute.tensor = Some(self.sparse_tensor(field.bytes)?.into()),
                _ => {}
            }
        }
        Ok(attribute)
    }

    fn tensor<'a>(&mut self, message: &'a [u8]) -> Result<TensorProto<'a>> {
        self.count(2)?;
        let mut tensor = TensorProto { message, ..TensorProto::default() };
        // Not through `each`, since weights may be stored as one field apiece.
        for field in fields(message) {
            let field = field?;
            match field.number {
                1 => self.ints(field, &mut tensor.shape)?,
                2 => tensor.element = Element(field.int()?),
                8 => tensor.name = field.text()?,
                14 => tensor.is_external = field.int()? == 1,
                _ => {}
            }
        }
        Ok(tensor)
    }

    fn sparse_tensor<'a>(&mut self, message: &'a [u8]) -> Result<TensorProto<'a>> {
        self.message(message, |parser, tensor: &mut TensorProto, field| match field.number {
            1 => parser.tensor(field.bytes).map(|it| (tensor.name, tensor.element) = (it.name, it.element)),
            3 => parser.ints(field, &mut tensor.shape),
            _ => Ok(()),
        })
    }

    fn value_info<'a>(&mut self, message: &'a [u8]) -> Result<ValueInfo<'a>> {
        self.message(message, |parser, info: &mut ValueInfo, field| match field.number {
            1 => field.text().map(|name| info.name = name),
            2 => parser.any_type(field.bytes, info, 0),
            _ => Ok(()),
        })
    }

    fn any_type<'a>(&mut self, message: &'a [u8], info: &mut ValueInfo<'a>, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::too_many(MAX_DEPTH, "nested types"));
        }
        self.each(message, |parser, kind| {
            let mut inner = |number, info: &mut ValueInfo<'a>| {
                parser.each(kind.bytes, |parser, field| match field.number == number {
                    true => parser.any_type(field.bytes, info, depth + 1),
                    false => Ok(()),
                })
            };
            match kind.number {
                1 => parser.tensor_type(kind.bytes, info)?,
                4 => {
                    inner(1, info)?;
                    info.is_sequence = true;
                    info.shape.iter_mut().for_each(|shape| shape.insert(0, Dimension::Unnamed));
                }
                5 => {
                    inner(2, info)?;
                    (info.element, info.shape) = (info.element.map(Element::in_map), Some(Vec::new()));
                }
                9 => inner(1, info)?,
                _ => {}
            }
            Ok(())
        })
    }

    fn tensor_type<'a>(&mut self, message: &'a [u8], info: &mut ValueInfo<'a>) -> Result<()> {
        self.each(message, |parser, field| match field.number {
            1 => field.int().map(|code| info.element = (code != 0).then_some(Element(code))),
            2 => {
                let shape = info.shape.insert(Vec::new());
                parser
                    .each(field.bytes, |parser, field| parser.dimension(field.bytes).map(|it| shape.push(it)))
            }
            _ => Ok(()),
        })
    }

    fn dimension<'a>(&mut self, message: &'a [u8]) -> Result<Dimension<'a>> {
        let dimension = self.message(message, |_, dimension, field| {
            match field.number {
                1 if field.int()? >= 0 => *dimension = Some(Dimension::Size(field.int()?.into())),
                // Some exporters give every unknown dimension the same placeholder.
                2 if !matches!(field.text()?, "" | "?" | "None" | "-1") => {
                    *dimension = Some(Dimension::Symbol(field.text()?))
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(dimension.unwrap_or(Dimension::Unnamed))
    }
}
