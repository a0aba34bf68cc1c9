//! What is known about a tensor before the model runs.

use std::rc::Rc;

use super::element::Element;
use super::proto::TensorProto;
use crate::graph::{Dim, TensorId, check_shape, product};

pub const MAX_INDICES: usize = 1 << 16;
const MAX_NUMBERS: usize = 1 << 12;
pub const MAX_ITEMS_IN_SEQUENCE: usize = 1 << 16;
/// The most elements in an input that may be a setting, such as a flag or a shape, and the most
/// such inputs that one value awaits.
pub const MAX_SETTING: usize = 16;

pub type Shape = Vec<Dim>;

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub element: Element,
    pub shape: Shape,
    /// The elements, if they are few and do not depend on the inputs' data. A double holds every
    /// size exactly, and the 64-bit extremes that slices use for "to the end" stay extreme.
    pub data: Option<Rc<[f64]>>,
    /// It may differ from one run to the next, so it needs a place in the arena.
    pub varies: bool,
    /// The shape, or the data, is the largest that a run may have.
    pub is_bound: bool,
    /// The model's inputs whose contents, if the user gave them, would make `data` known.
    pub awaits: Vec<TensorId>,
    /// A sequence is planned as one tensor with its items end to end. Its `shape` is their number
    /// and their shape if they all have one, and otherwise the number of their elements.
    pub sequence: Option<Sequence>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sequence {
    /// Their shapes.
    pub items: Rc<[Rc<[Dim]>]>,
}

impl Sequence {
    pub fn is_uniform(&self) -> bool {
        self.items.windows(2).all(|pair| pair[0] == pair[1])
    }

    pub fn largest_item(&self) -> Option<Shape> {
        let first = self.items.first()?.to_vec();
        Some(self.items.iter().fold(first, |largest, item| hull(&largest, item)))
    }
}

impl Value {
    pub fn new(element: Element, shape: Shape) -> Self {
        Self { element, shape, ..Self::default() }
    }

    pub fn with_data(mut self, data: Option<Vec<f64>>) -> Self {
        self.data = data.filter(|data| data.len() as Dim == product(&self.shape)).map(Rc::from);
        self
    }

    /// This value as a sequence of these items.
    pub fn holding<E: From<String>>(mut self, items: Vec<Rc<[Dim]>>) -> Result<Self, E> {
        if items.len() > MAX_ITEMS_IN_SEQUENCE {
            return Err(format!("a sequence may have at most {MAX_ITEMS_IN_SEQUENCE} items").into());
        }
        let sequence = self.sequence.get_or_insert_default();
        sequence.items = items.into();
        self.shape = match sequence.items.first().filter(|_| sequence.is_uniform()) {
            Some(item) => [&[sequence.items.len() as Dim], &item[..]].concat(),
            None => vec![sequence.items.iter().map(|item| product(item)).sum()],
        };
        Ok(self)
    }

    /// This value at a shape that the user or the model states. A sequence's starts with its length.
    pub fn stated(self, shape: Shape) -> Result<Self, String> {
        let value = Self { shape, data: None, awaits: Vec::new(), ..self };
        check_shape(&value.shape)?;
        match (&value.sequence, value.shape.split_first()) {
            (None, _) => Ok(value),
            (_, Some((&count, item))) if count <= MAX_ITEMS_IN_SEQUENCE as Dim => {
                let items = vec![item.into(); count as usize];
                value.holding(items)
            }
            _ => Err(format!(
                "is a sequence, whose shape starts with a length of at most {MAX_ITEMS_IN_SEQUENCE}"
            )),
        }
    }

    /// A value that holds either this one or the other. Its data is not known.
    pub fn or(&self, other: &Self) -> Result<Self, String> {
        let differs = self.shape != other.shape || self.sequence != other.sequence;
        let value = Self {
            varies: self.varies || other.varies,
            is_bound: self.is_bound || other.is_bound || differs,
            ..Self::new(other.element, hull(&self.shape, &other.shape))
        };
        let (Some(a), Some(b)) = (&self.sequence, &other.sequence) else { return Ok(value) };
        let (short, long) = if a.items.len() < b.items.len() { (a, b) } else { (b, a) };
        let mut items = long.items.to_vec();
        for (item, other) in items.iter_mut().zip(&*short.items).filter(|(item, other)| item != other) {
            *item = hull(item, other).into();
        }
        value.holding(items)
    }

    /// This value, which a loop's rehearsal found, for one that inference left open.
    pub fn in_place_of(&self, open: &Self) -> Self {
        let is_bound = self.is_bound || open.is_bound;
        Self { varies: self.varies || open.varies || is_bound, is_bound, ..self.clone() }
    }

    /// 0 for a tensor.
    pub fn item_count(&self) -> usize {
        self.sequence.as_ref().map_or(0, |sequence| sequence.items.len())
    }

    /// Its values are read only if they are few.
    pub fn stored(tensor: &TensorProto) -> Self {
        let value = Self::new(tensor.element, tensor.shape.clone());
        let data = value.count_if_small().and_then(|count| tensor.values(count));
        value.with_data(data)
    }

    /// The number of elements, if they are few enough to keep. Shapes come from short lists, and
    /// sometimes from the indices or the mask of a whole sequence.
    pub fn count_if_small(&self) -> Option<usize> {
        let is_index = matches!(self.element, Element::INT64 | Element::INT32 | Element::BOOL);
        let most = if is_index { MAX_INDICES } else { MAX_NUMBERS };
        usize::try_from(product(&self.shape)).ok().filter(|&count| count <= most)
    }

    pub fn scalar(&self) -> Option<f64> {
        self.data.as_ref().filter(|data| data.len() == 1).map(|data| data[0])
    }

    /// The element at these coordinates.
    pub fn at(&self, coordinates: impl IntoIterator<Item = Dim>) -> Option<f64> {
        let mut index = 0;
        for (&size, at) in self.shape.iter().zip(coordinates) {
            index = (0..size).contains(&at).then(|| index * size + at)?;
        }
        self.data.as_ref()?.get(index as usize).copied()
    }

    /// The element that broadcasting puts at these coordinates of a larger tensor.
    pub fn broadcast_at(&self, coordinates: &[Dim]) -> Option<f64> {
        let own = &coordinates[coordinates.len().checked_sub(self.shape.len())?..];
        self.at(own.iter().zip(&self.shape).map(|(&at, &size)| if size == 1 { 0 } else { at }))
    }
}

/// The inputs that any of these values awaits.
pub fn awaited<'a>(values: impl Iterator<Item = &'a Value>) -> Vec<TensorId> {
    let mut inputs: Vec<_> = values.flat_map(|value| &value.awaits).copied().collect();
    inputs.sort_unstable();
    inputs.dedup();
    inputs
}

/// The least shape that holds both, or the larger if their ranks differ.
pub fn hull(a: &[Dim], b: &[Dim]) -> Shape {
    match a.len() == b.len() {
        true => a.iter().zip(b).map(|(&a, &b)| a.max(b)).collect(),
        false => std::cmp::max_by_key(a, b, |shape| product(shape)).to_vec(),
    }
}

/// Computes a small tensor from its elements' coordinates, in order.
pub fn generate(shape: &[Dim], mut element: impl FnMut(&[Dim]) -> Option<f64>) -> Option<Vec<f64>> {
    let mut at = vec![0; shape.len()];
    let next = |_| {
        let value = element(&at);
        for (at, &size) in at.iter_mut().zip(shape).rev() {
            *at = if *at + 1 < size { *at + 1 } else { 0 };
            if *at > 0 {
                break;
            }
        }
        value
    };
    (0..product(shape)).map(next).collect()
}
