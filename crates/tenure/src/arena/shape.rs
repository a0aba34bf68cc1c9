//! The blocks that an arena needs to serve one or more layouts.

use std::cmp::Reverse;
use std::ops::Range;

use crate::plan::{Layout, Tensor};
use crate::{Error, Request, Result};

#[derive(Debug)]
pub(super) struct Shape {
    /// Each layout, and which of the arena's blocks serves each of its own.
    groups: Vec<(Layout, Vec<Option<usize>>)>,
    /// Sizes and alignments.
    blocks: Vec<(u64, u64)>,
}

impl Shape {
    /// The largest blocks of all the layouts become one, then the second largest, and so on.
    pub fn new<'a>(layouts: impl IntoIterator<Item = &'a Layout>, constant: bool) -> Self {
        let mut shape = Self { groups: Vec::new(), blocks: Vec::new() };
        for layout in layouts {
            let mut wanted: Vec<_> = layout.blocks().iter().enumerate().collect();
            wanted.retain(|(_, block)| block.constant == constant);
            wanted.sort_by_key(|(_, block)| Reverse(block.bytes));
            shape.blocks.resize(shape.blocks.len().max(wanted.len()), (0, 1));
            let mut served_by = vec![None; layout.blocks().len()];
            for (rank, (index, block)) in wanted.into_iter().enumerate() {
                let (bytes, alignment) = shape.blocks[rank];
                shape.blocks[rank] = (bytes.max(block.bytes), alignment.max(block.alignment));
                served_by[index] = Some(rank);
            }
            shape.groups.push((layout.clone(), served_by));
        }
        shape
    }

    /// A size that the machine cannot address becomes one that the pool refuses.
    pub fn requests(&self) -> impl Iterator<Item = Request> {
        let narrow = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
        self.blocks
            .iter()
            .map(move |&(bytes, align)| Request::new(narrow(bytes)).align(narrow(align)).zeroed(true))
    }

    /// A tensor's block and its bytes in that.
    pub fn locate(&self, tensor: Tensor) -> Result<(usize, Range<usize>)> {
        let Some((layout, served_by)) = self.groups.iter().find(|(layout, _)| layout.name(tensor).is_some())
        else {
            return Err(Error::Mismatch(format!(
                "tensor #{} is from a layout that this arena does not serve",
                tensor.index()
            )));
        };
        let location = layout.locate(tensor)?;
        let Some(block) = served_by[location.block] else {
            let name = self.name(tensor);
            return Err(Error::Mismatch(format!(
                "tensor {name:?} is not in this arena: constants have one of their own"
            )));
        };
        Ok((block, location.offset as usize..(location.offset + location.bytes) as usize))
    }

    pub fn find(&self, name: &str) -> Option<Tensor> {
        self.groups.iter().find_map(|(layout, _)| layout.find(name))
    }

    pub fn name(&self, tensor: Tensor) -> &str {
        self.groups.iter().find_map(|(layout, _)| layout.name(tensor)).unwrap_or_default()
    }
}
