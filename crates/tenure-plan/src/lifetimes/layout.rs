use std::sync::{Arc, OnceLock};

use super::group::Group;
use super::{Role, Tensor, foreign, new_owner};
use crate::{Error, Plan, Problem};

/// Where every tensor lies: the verified result of planning [`Lifetimes`](crate::Lifetimes).
/// It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Layout(Arc<Contents>);

#[derive(Clone, Debug)]
struct Contents {
    owner: u64,
    blocks: Vec<Block>,
    tensors: Vec<(Box<str>, Location)>,
    /// The tensors' indices, in the order of their names.
    by_name: OnceLock<Vec<usize>>,
    totals: [Totals; 3],
}

/// One allocation that a layout needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// The size, which may be 0.
    pub bytes: u64,
    /// The power of two that must divide its address.
    pub alignment: u64,
    /// Whether it holds constants, so that one copy serves all runs.
    pub constant: bool,
}

/// Where one tensor lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// An index into [`Layout::blocks`].
    pub block: usize,
    /// The offset in that block.
    pub offset: u64,
    /// The size.
    pub bytes: u64,
}

/// The memory that the tensors of one [`Role`] take. Each size is rounded up to its tensor's
/// alignment, or to 64 if that is less.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// The sum of their sizes: what they would take with no reuse.
    pub total_bytes: u64,
    /// What they take as planned.
    pub planned_bytes: u64,
    /// No plan in the same mode takes less.
    pub lower_bound: u64,
}

impl Layout {
    /// A problem's buffers as activations in one block, with their names and indices.
    ///
    /// # Errors
    /// If the plan is not valid for the problem, or an alignment is not a power of two.
    pub fn from_plan(problem: &Problem, plan: &Plan) -> Result<Self, Error> {
        if let Some(odd) = problem.buffers().iter().position(|buffer| !buffer.alignment().is_power_of_two()) {
            let alignment = problem.buffers()[odd].alignment();
            return Err(Error::bad_input(
                &[odd],
                format!("an arena's alignment must be a power of two, not {alignment}"),
            ));
        }
        problem.verify(plan.offsets().to_vec())?;
        let sizes = || problem.buffers().iter().map(|buffer| buffer.size());
        let (tensors, total_bytes) = ((0..sizes().len()).collect(), sizes().fold(0, u64::saturating_add));
        let group = Group { role: Role::Activation, problem: problem.clone(), tensors, total_bytes };
        let mut layout = Self::new(new_owner(), sizes());
        let block = layout.add_block(false);
        layout.place(&group, plan, |_, offset| (block, offset));
        Ok(layout)
    }

    /// The allocations to make.
    pub fn blocks(&self) -> &[Block] {
        &self.0.blocks
    }

    /// The memory that one role takes.
    pub fn totals(&self, role: Role) -> Totals {
        self.0.totals[role as usize]
    }

    /// The tensor with this [index](Tensor::index), if there is one, at its planned size.
    pub fn tensor(&self, index: usize) -> Option<Tensor> {
        self.0.tensors.get(index).map(|(_, at)| Tensor { owner: self.0.owner, index, bytes: at.bytes })
    }

    /// The tensor with this name, if there is one, at its planned size.
    pub fn find(&self, name: &str) -> Option<Tensor> {
        let name_of = |&index: &usize| &*self.0.tensors[index].0;
        let by_name = self.0.by_name.get_or_init(|| {
            let mut indices: Vec<_> = (0..self.0.tensors.len()).collect();
            indices.sort_by_key(name_of);
            indices
        });
        self.tensor(by_name[by_name.binary_search_by_key(&name, name_of).ok()?])
    }

    /// A tensor's name, if it is in this layout.
    pub fn name(&self, tensor: Tensor) -> Option<&str> {
        self.entry(tensor).map(|(name, _)| &**name)
    }

    /// Where a tensor lies.
    ///
    /// # Errors
    /// If it is [resized](Tensor::resized) beyond its planned size, or is not in this layout.
    pub fn locate(&self, tensor: Tensor) -> Result<Location, Error> {
        let (name, planned) = self.entry(tensor).ok_or_else(|| foreign(tensor))?;
        if tensor.bytes > planned.bytes {
            let message =
                format!("tensor {name:?} was planned for {} bytes, not {}", planned.bytes, tensor.bytes);
            return Err(Error::bad_input(&[tensor.index], message));
        }
        Ok(Location { bytes: tensor.bytes, ..*planned })
    }

    fn entry(&self, tensor: Tensor) -> Option<&(Box<str>, Location)> {
        self.0.tensors.get(tensor.index).filter(|_| tensor.owner == self.0.owner)
    }

    pub(super) fn new(owner: u64, sizes: impl Iterator<Item = u64>) -> Self {
        let tensors = sizes.map(|bytes| ("".into(), Location { block: 0, offset: 0, bytes })).collect();
        Self(Arc::new(Contents {
            owner,
            blocks: Vec::new(),
            tensors,
            by_name: OnceLock::new(),
            totals: Default::default(),
        }))
    }

    pub(super) fn add_block(&mut self, constant: bool) -> usize {
        let blocks = &mut Arc::make_mut(&mut self.0).blocks;
        blocks.push(Block { bytes: 0, alignment: 1, constant });
        blocks.len() - 1
    }

    /// Records a group's plan. `locate` turns a buffer and its offset into a block and an offset in it.
    pub(super) fn place(&mut self, group: &Group, plan: &Plan, locate: impl Fn(usize, u64) -> (usize, u64)) {
        let contents = Arc::make_mut(&mut self.0);
        for (index, buffer) in group.problem.buffers().iter().enumerate() {
            let (block, offset) = locate(index, plan.offsets()[index]);
            let (name, location) = &mut contents.tensors[group.tensors[index]];
            (*name, location.block, location.offset) = (buffer.name().into(), block, offset);
            let block = &mut contents.blocks[block];
            block.bytes = block.bytes.max(offset + buffer.size());
            block.alignment = block.alignment.max(buffer.alignment());
        }
        contents.totals[group.role as usize].total_bytes = group.total_bytes;
        self.set_planned(group.role, plan.arena_bytes(), plan.lower_bound());
    }

    pub(super) fn set_planned(&mut self, role: Role, planned_bytes: u64, lower_bound: u64) {
        let totals = &mut Arc::make_mut(&mut self.0).totals[role as usize];
        *totals = Totals { planned_bytes, lower_bound, ..*totals };
    }
}
