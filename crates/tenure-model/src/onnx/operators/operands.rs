//! A node with its inputs' sizes, as a rule sees it.

use std::ops::Deref;

use super::outputs::{Axis, Cuttable, Outputs, Place, Sizes};
use crate::graph::{Dim, MAX_RANK};
use crate::onnx::node::{self, Node, Outcome, Stop};
use crate::onnx::size::{Size, constants, fitted};
use crate::splitting::Window;

/// The node's own shapes are those of one run, so a rule uses them only to find faults.
pub struct Operands<'a> {
    /// Its inputs have contents only if those are the same in every run.
    pub node: &'a Node<'a>,
    /// By position.
    pub shapes: Vec<Option<Sizes>>,
    /// By position: the elements of a short list of whole numbers, if those are followed.
    pub lists: Vec<Option<Sizes>>,
}

impl<'a> From<&'a Node<'a>> for Operands<'a> {
    fn from(node: &'a Node<'a>) -> Self {
        let shapes = node.inputs.iter().map(|input| Some(constants(&input.as_ref()?.shape))).collect();
        Self { node, shapes, lists: Vec::new() }
    }
}

impl<'a> Deref for Operands<'a> {
    type Target = Node<'a>;

    fn deref(&self) -> &Node<'a> {
        self.node
    }
}

/// For what a rule can follow only if it never changes.
pub fn fixed(size: &Size) -> Outcome<Dim> {
    size.constant().ok_or(Stop::DependsOnData)
}

/// The first input's shape, computed whole.
pub fn uncut(node: &Operands) -> Outcome<Outputs> {
    node.like_first(|_| false)
}

pub fn broadcast<'a>(sizes: impl Iterator<Item = &'a Size> + Clone) -> Outcome<Size> {
    let size = Size::broadcast(sizes.clone());
    match sizes.map(Size::fitted).find(|&own| own != 1 && own != size.fitted()) {
        Some(other) => Err(format!("the sizes {} and {other} do not broadcast", size.fitted()).into()),
        None => Ok(size),
    }
}

impl Operands<'_> {
    pub fn sizes(&self, position: usize) -> Outcome<&[Size]> {
        let sizes = self.shapes.get(position).and_then(Option::as_deref);
        Ok(sizes.ok_or_else(|| format!("it has no input {position}"))?)
    }

    /// The sizes of an input that must have `N` dimensions.
    pub fn sized<const N: usize>(&self, position: usize) -> Outcome<&[Size; N]> {
        let sizes = self.sizes(position)?;
        Ok(sizes.try_into().map_err(|_| format!("its input {position} should have {N} dimensions"))?)
    }

    /// The axis counts from the end if it is negative.
    pub fn size(&self, position: usize, axis: Dim) -> Outcome<&Size> {
        let sizes = self.sizes(position)?;
        Ok(&sizes[node::axis(axis, sizes.len())?])
    }

    pub fn rank(&self, position: usize) -> Outcome<usize> {
        Ok(self.sizes(position)?.len())
    }

    /// An input's shape, if it never changes.
    pub fn fixed(&self, position: usize) -> Outcome<Vec<Dim>> {
        self.sizes(position)?.iter().map(fixed).collect()
    }

    pub fn followed(&self, position: usize) -> Option<&[Size]> {
        self.lists.get(position)?.as_deref()
    }

    /// An input's elements.
    pub fn numbers(&self, position: usize) -> Outcome<Sizes> {
        self.followed(position).map_or_else(|| Ok(constants(&self.int_data(position)?)), |it| Ok(it.to_vec()))
    }

    pub fn number(&self, position: usize) -> Outcome<Size> {
        Ok(self
            .numbers(position)?
            .into_iter()
            .next()
            .ok_or_else(|| format!("its input {position} is empty"))?)
    }

    /// An optional input that holds one integer.
    pub fn number_or(&self, position: usize, default: impl Into<Size>) -> Outcome<Size> {
        if self.lacks([position]) { Ok(default.into()) } else { self.number(position) }
    }

    /// A list that older versions of the operator have as an attribute, and newer ones as an input.
    pub fn listed(&self, name: &str, position: usize) -> Outcome<Sizes> {
        match self.ints(name).filter(|_| self.lacks([position])) {
            Some(list) => Ok(constants(&list)),
            None if self.lacks([position]) => Err(format!("it has no {name}").into()),
            None => self.numbers(position),
        }
    }

    /// Such a list with a number for each axis of the output.
    pub fn stated_shape(&self, position: usize) -> Outcome<Sizes> {
        let sizes = self.listed("shape", position)?;
        match sizes.len() {
            0..=MAX_RANK => Ok(sizes),
            rank => Err(format!("it asks for {rank} dimensions, and the limit is {MAX_RANK}").into()),
        }
    }

    /// The axis of the first input that the attribute `axis` names.
    pub fn axis(&self, default: Dim) -> Outcome<usize> {
        node::axis(self.int("axis", default), self.rank(0)?)
    }

    /// Whether none of these inputs is given.
    pub fn lacks(&self, positions: impl IntoIterator<Item = usize>) -> bool {
        positions.into_iter().all(|position| self.optional(position).is_none())
    }

    pub fn has_one_output(&self) -> bool {
        self.proto.outputs.iter().skip(1).all(|name| name.is_empty())
    }

    /// For a case that a rule gets right only in one run: it holds if no size ever changes, and cuts nothing.
    pub fn at_fixed_sizes(&self, outputs: Outputs) -> Outcome<Outputs> {
        let (first, shapes) = (outputs.first(), self.shapes.iter().flatten());
        shapes.chain([&first]).chain(&outputs.others).flatten().try_for_each(|size| fixed(size).map(drop))?;
        Ok(outputs.cuttable_if(false))
    }

    fn at(&self, (position, axis): Place) -> Option<&Size> {
        self.shapes.get(position)?.as_ref()?.get(axis)
    }

    /// An axis whose rows come from the same rows at these places, or from their only row.
    pub fn along(&self, size: &Size, places: impl IntoIterator<Item = Place>) -> Axis {
        let mut cuttable = Cuttable { places: Vec::new(), window: Window::POINTWISE, conditions: Vec::new() };
        for (place, own) in places.into_iter().filter_map(|place| Some((place, self.at(place)?))) {
            let is_cut = own.fitted() == size.fitted();
            cuttable.places.extend(is_cut.then_some(place));
            let zero = if is_cut { own - size } else { own - 1 };
            cuttable.conditions.extend(Some(zero).filter(|zero| zero.constant() != Some(0)));
        }
        let holds = fitted(&cuttable.conditions).iter().all(|&zero| zero == 0);
        Axis { size: size.clone(), cuttable: holds.then_some(cuttable) }
    }

    /// An axis that is the same as one of the first input's.
    pub fn same(&self, axis: usize) -> Outcome<Axis> {
        Ok(self.along(self.size(0, axis as Dim)?, [(0, axis)]))
    }

    /// The first input's axes, of which those that `is_cuttable` names are independent of each other.
    pub fn like_first(&self, is_cuttable: impl Fn(usize) -> bool) -> Outcome<Outputs> {
        (0..self.rank(0)?).map(|axis| Ok(self.same(axis)?.cuttable_if(is_cuttable(axis)))).collect()
    }

    /// The size that these places broadcast to.
    pub fn broadcast(&self, places: &[Place]) -> Outcome<Size> {
        broadcast(places.iter().filter_map(|&place| self.at(place)))
    }

    /// The axes of these inputs that lie so far from their ends, where the last lies at 1.
    pub fn aligned(&self, positions: impl IntoIterator<Item = usize>, from_end: usize) -> Vec<Place> {
        let place =
            |position: usize| Some((position, self.optional(position)?.shape.len().checked_sub(from_end)?));
        positions.into_iter().filter_map(place).collect()
    }
}
