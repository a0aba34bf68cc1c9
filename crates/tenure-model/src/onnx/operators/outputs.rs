//! What a rule says of a node's outputs.

use crate::onnx::size::Size;
use crate::splitting::Window;

pub type Sizes = Vec<Size>;
/// An input's position, and one of its axes.
pub type Place = (usize, usize);

#[derive(Default)]
pub struct Outputs {
    /// Of the first output.
    pub axes: Vec<Axis>,
    /// The others' shapes, in order.
    pub others: Vec<Sizes>,
    /// The shapes of further outputs, which a run may make smaller.
    pub bounds: Vec<Sizes>,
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
    /// A first output that is not cut.
    pub fn whole(sizes: impl IntoIterator<Item = impl Into<Size>>) -> Self {
        sizes.into_iter().map(Axis::whole).collect()
    }

    pub fn first(&self) -> Sizes {
        self.axes.iter().map(|axis| axis.size.clone()).collect()
    }

    pub fn with_others(self, others: impl Into<Vec<Sizes>>) -> Self {
        Self { others: others.into(), ..self }
    }

    /// With a second output of the first's shape, such as a mask or indices.
    pub fn twice(self) -> Self {
        Self { others: vec![self.first()], ..self }
    }

    pub fn cuttable_if(self, holds: bool) -> Self {
        Self { axes: self.axes.into_iter().map(|axis| axis.cuttable_if(holds)).collect(), ..self }
    }
}

impl FromIterator<Axis> for Outputs {
    fn from_iter<T: IntoIterator<Item = Axis>>(axes: T) -> Self {
        Self { axes: axes.into_iter().collect(), ..Self::default() }
    }
}
