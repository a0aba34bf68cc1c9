//! A node with its inputs looked up, as the rules see it.

use super::element::Element;
use super::proto::{Attribute, NodeProto};
use super::value::{Shape, Value, awaited};
use crate::graph::{Dim, MAX_RANK, TensorId};

pub type Outcome<T> = Result<T, Stop>;

/// Why a shape was not inferred.
#[derive(Clone, Debug)]
pub enum Stop {
    /// The node breaks its operator's rules.
    Invalid(String),
    UnknownOperator,
    DependsOnData,
    /// The contents of these small inputs of the model would settle it.
    DependsOnInputs(Vec<TensorId>),
    /// It depends on constants that are too large, in an external file, or from an operator that we do not run.
    UnknownConstant,
}

impl From<&str> for Stop {
    fn from(fault: &str) -> Self {
        Self::Invalid(fault.into())
    }
}

impl From<String> for Stop {
    fn from(fault: String) -> Self {
        Self::Invalid(fault)
    }
}

pub struct Node<'a> {
    pub proto: &'a NodeProto<'a>,
    /// By name, with a function's references resolved.
    pub attributes: Vec<(&'a str, &'a Attribute<'a>)>,
    /// The version of the node's domain.
    pub opset: i64,
    pub inputs: Vec<Option<Value>>,
}

impl<'a> Node<'a> {
    pub fn kind(&self) -> &'a str {
        self.proto.kind
    }

    pub fn is_standard(&self) -> bool {
        self.proto.domain.is_empty()
    }

    /// The same node on other inputs.
    pub fn with_inputs(&self, inputs: Vec<Option<Value>>) -> Self {
        Self { inputs, attributes: self.attributes.clone(), ..*self }
    }

    pub fn optional(&self, index: usize) -> Option<&Value> {
        self.inputs.get(index)?.as_ref()
    }

    pub fn input(&self, index: usize) -> Outcome<&Value> {
        Ok(self.optional(index).ok_or_else(|| format!("it has no input {index}"))?)
    }

    pub fn shape(&self, index: usize) -> Outcome<&[Dim]> {
        Ok(&self.input(index)?.shape)
    }

    /// The size of an input along an axis, which counts from the end if it is negative.
    pub fn dim(&self, index: usize, at: Dim) -> Outcome<Dim> {
        let shape = self.shape(index)?;
        Ok(shape[axis(at, shape.len())?])
    }

    pub fn data(&self, index: usize) -> Outcome<&[f64]> {
        let value = self.input(index)?;
        value.data.as_deref().ok_or_else(|| match (value.varies, &value.awaits[..]) {
            (false, _) => Stop::UnknownConstant,
            (true, []) => Stop::DependsOnData,
            // A rule stops at the first list that it lacks, and would go on to the others.
            (true, _) => Stop::DependsOnInputs(awaited(self.inputs[index..].iter().flatten())),
        })
    }

    pub fn int_data(&self, index: usize) -> Outcome<Shape> {
        Ok(self.data(index)?.iter().map(|&value| Dim::from(value as i64)).collect())
    }

    pub fn scalar(&self, index: usize) -> Outcome<f64> {
        Ok(*self.data(index)?.first().ok_or_else(|| format!("its input {index} is empty"))?)
    }

    pub fn int_scalar(&self, index: usize) -> Outcome<Dim> {
        Ok(Dim::from(self.scalar(index)? as i64))
    }

    /// An optional input that holds one integer.
    pub fn int_scalar_or(&self, index: usize, default: Dim) -> Outcome<Dim> {
        self.optional(index).map_or(Ok(default), |_| self.int_scalar(index))
    }

    pub fn attribute(&self, name: &str) -> Option<&'a Attribute<'a>> {
        self.attributes.iter().find(|(own, _)| *own == name).map(|&(_, attribute)| attribute)
    }

    pub fn maybe_int(&self, name: &str) -> Option<Dim> {
        // Writers may leave out a zero.
        self.attribute(name).map(|attribute| attribute.ints.first().map_or(0, |&int| int.into()))
    }

    pub fn int(&self, name: &str, default: Dim) -> Dim {
        self.maybe_int(name).unwrap_or(default)
    }

    /// A required attribute that is at least 1, such as a number of heads.
    pub fn count(&self, name: &str) -> Outcome<Dim> {
        let count = self.maybe_int(name).filter(|count| (1..1 << 40).contains(count));
        Ok(count.ok_or_else(|| format!("it needs a positive {name}"))?)
    }

    pub fn ints(&self, name: &str) -> Option<Shape> {
        Some(self.attribute(name)?.ints.iter().map(|&int| int.into()).collect())
    }

    pub fn text(&self, name: &str) -> &'a str {
        self.attribute(name).and_then(|attribute| str::from_utf8(attribute.text).ok()).unwrap_or("")
    }

    /// A list that older versions of the operator have as an attribute, and newer ones as an input.
    pub fn list(&self, name: &str, index: usize) -> Outcome<Option<Shape>> {
        self.optional(index).map_or(Ok(self.ints(name)), |_| self.int_data(index).map(Some))
    }

    pub fn required_list(&self, name: &str, index: usize) -> Outcome<Shape> {
        Ok(self.list(name, index)?.ok_or_else(|| format!("it has no {name}"))?)
    }

    /// What a `Constant` holds, or what a `ConstantOfShape` repeats.
    pub fn stored_value(&self) -> Option<Value> {
        let &(name, attribute) = self.attributes.first()?;
        let (element, data) = match name {
            "value" | "sparse_value" => return attribute.tensor.as_deref().map(Value::stored),
            "value_int" => (Element::INT64, vec![self.int(name, 0) as f64]),
            "value_ints" => (Element::INT64, attribute.ints.iter().map(|&int| int as f64).collect()),
            "value_float" => (Element::FLOAT, vec![attribute.floats.first().copied().unwrap_or(0.0)]),
            "value_floats" => (Element::FLOAT, attribute.floats.clone()),
            _ => return Some(Value::new(Element::STRING, Shape::new())),
        };
        let shape = if name.ends_with('s') { vec![data.len() as Dim] } else { Shape::new() };
        Some(Value::new(element, shape).with_data(Some(data)))
    }
}

/// An axis counted from the start.
pub fn axis(axis: Dim, rank: usize) -> Outcome<usize> {
    let found = usize::try_from(if axis < 0 { axis + rank as Dim } else { axis }).ok();
    Ok(found
        .filter(|&at| at < rank)
        .ok_or_else(|| format!("the axis {axis} is outside {rank} dimensions"))?)
}

pub fn axes(list: &[Dim], rank: usize) -> Outcome<Vec<usize>> {
    if list.len() > MAX_RANK {
        return Err("it has too many axes".into());
    }
    list.iter().map(|&at| axis(at, rank)).collect()
}
