//! What is known about a tensor before the model runs.

use std::rc::Rc;

use super::element::Element;
use super::proto::TensorProto;
use crate::graph::{Dim, product};

pub const MAX_INDICES: usize = 1 << 16;
const MAX_NUMBERS: usize = 1 << 12;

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
}

impl Value {
    pub fn new(element: Element, shape: Shape) -> Self {
        Self { element, shape, ..Self::default() }
    }

    pub fn with_data(mut self, data: Option<Vec<f64>>) -> Self {
        self.data = data.filter(|data| data.len() as Dim == product(&self.shape)).map(Rc::from);
        self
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
