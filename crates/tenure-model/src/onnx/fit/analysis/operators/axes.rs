//! The terms in which operators are described.

use std::ops::Deref;

use crate::graph::Dim;
use crate::onnx::fit::analysis::size::Size;
use crate::onnx::node::{self, Node};
use crate::splitting::Window;

pub type Shape = Vec<Size>;
/// An input's position, and one of its axes.
pub type Place = (usize, usize);

/// A node whose inputs have contents only if those are the same in every run.
pub struct Operands<'a> {
    pub node: Node<'a>,
    /// By position.
    pub shapes: Vec<Option<Shape>>,
    /// By position: the elements of a short list of whole numbers.
    pub lists: Vec<Option<Vec<Size>>>,
}

pub struct Outputs {
    /// Of the first output.
    pub axes: Vec<Axis>,
    /// The others' shapes, in order. Those that the node lacks are ignored.
    pub others: Vec<Shape>,
    /// The sizes are right in a run in which all of these are zero.
    pub conditions: Vec<Size>,
}

#[derive(Clone)]
pub struct Axis {
    pub size: Size,
    pub cuttable: Option<Cuttable>,
}

/// How fewer rows of the inputs give fewer rows of an axis.
#[derive(Clone)]
pub struct Cuttable {
    /// Inputs that are not listed are needed whole.
    pub places: Vec<Place>,
    pub window: Window,
    /// It holds in a run in which all of these are zero.
    pub conditions: Vec<Size>,
}

impl Axis {
    pub fn whole(size: impl Into<Size>) -> Self {
        Self { size: size.into(), cuttable: None }
    }

    /// It follows an axis of the first input through a window.
    pub fn through(size: Size, axis: usize, window: Window) -> Self {
        Self { size, cuttable: Some(Cuttable { places: vec![(0, axis)], window, conditions: Vec::new() }) }
    }

    pub fn cuttable_if(self, holds: bool) -> Self {
        Self { cuttable: self.cuttable.filter(|_| holds), ..self }
    }

    /// It can be cut only in runs in which this is zero.
    pub fn provided(mut self, zero: Size) -> Self {
        let holds = zero.fitted() == 0;
        self.cuttable.iter_mut().for_each(|cuttable| cuttable.conditions.push(zero.clone()));
        self.cuttable_if(holds)
    }
}

impl Outputs {
    pub fn first(&self) -> Shape {
        self.axes.iter().map(|axis| axis.size.clone()).collect()
    }
}

impl FromIterator<Axis> for Outputs {
    fn from_iter<T: IntoIterator<Item = Axis>>(axes: T) -> Self {
        Self { axes: axes.into_iter().collect(), others: Vec::new(), conditions: Vec::new() }
    }
}

impl FromIterator<Size> for Outputs {
    fn from_iter<T: IntoIterator<Item = Size>>(sizes: T) -> Self {
        sizes.into_iter().map(Axis::whole).collect()
    }
}

impl<'a> Deref for Operands<'a> {
    type Target = Node<'a>;

    fn deref(&self) -> &Node<'a> {
        &self.node
    }
}

impl Operands<'_> {
    pub fn sizes(&self, position: usize) -> Option<&[Size]> {
        self.shapes.get(position)?.as_deref()
    }

    pub fn size(&self, (position, axis): Place) -> Option<&Size> {
        self.sizes(position)?.get(axis)
    }

    pub fn rank(&self, position: usize) -> Option<usize> {
        Some(self.sizes(position)?.len())
    }

    /// An input's shape, if it never changes.
    pub fn fixed(&self, position: usize) -> Option<Vec<Dim>> {
        self.sizes(position)?.iter().map(Size::constant).collect()
    }

    pub fn numbers(&self, position: usize) -> Option<&[Size]> {
        self.lists.get(position)?.as_deref()
    }

    /// The axis of the first input that the attribute `axis` names.
    pub fn axis(&self, default: Dim) -> Option<usize> {
        node::axis(self.int("axis", default), self.rank(0)?).ok()
    }

    /// Whether none of these inputs is given.
    pub fn lacks(&self, positions: impl IntoIterator<Item = usize>) -> bool {
        positions.into_iter().all(|position| self.sizes(position).is_none())
    }

    pub fn has_one_output(&self) -> bool {
        self.proto.outputs.iter().skip(1).all(|name| name.is_empty())
    }

    /// An axis whose rows come from the same rows at these places, or from their only row.
    pub fn along(&self, size: &Size, places: impl IntoIterator<Item = Place>) -> Axis {
        let mut cuttable = Cuttable { places: Vec::new(), window: Window::POINTWISE, conditions: Vec::new() };
        let mut axis = Axis::whole(size);
        for (place, own) in places.into_iter().filter_map(|place| Some((place, self.size(place)?))) {
            let is_cut = own.fitted() == size.fitted();
            cuttable.places.extend(is_cut.then_some(place));
            cuttable.conditions.push(if is_cut { own - size } else { own - 1 });
        }
        axis.cuttable = Some(cuttable).filter(|it| it.conditions.iter().all(|zero| zero.fitted() == 0));
        axis
    }

    /// An axis that is the same as one of the first input's.
    pub fn same(&self, axis: usize) -> Option<Axis> {
        Some(self.along(self.size((0, axis))?, [(0, axis)]))
    }

    /// The first input's axes, of which those that `is_cuttable` names are independent of each other.
    pub fn like_first(&self, is_cuttable: impl Fn(usize) -> bool) -> Option<Outputs> {
        (0..self.rank(0)?).map(|axis| Some(self.same(axis)?.cuttable_if(is_cuttable(axis)))).collect()
    }

    /// The axis that these places broadcast to.
    pub fn broadcast(&self, places: &[Place]) -> Axis {
        let size = Size::broadcast(places.iter().filter_map(|&place| self.size(place)));
        self.along(&size, places.iter().copied())
    }

    /// The axes of these inputs that lie so far from their ends, where the last lies at 1.
    pub fn aligned(&self, positions: impl IntoIterator<Item = usize>, from_end: usize) -> Vec<Place> {
        let place = |position| Some((position, self.rank(position)?.checked_sub(from_end)?));
        positions.into_iter().filter_map(place).collect()
    }
}
