//! Memory for planned tensors: allocated once, and used by run after run.

mod loan;
mod operation;
mod set;
mod shape;

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

pub use operation::Operation;
pub use set::{ArenaGuard, Arenas};

use crate::plan::{Layout, Tensor};
use crate::{Buffer, Error, Pool, Result, Stream};
use loan::Loan;
use shape::Shape;

/// An operation may borrow this many tensors before it needs to allocate.
const LOANS: usize = 64;

/// The blocks of a [`Layout`], from a pool. They start as zeros, and are not cleared between runs.
///
/// ```
/// use tenure::plan::Lifetimes;
/// use tenure::{Arena, PoolBuilder};
///
/// let mut lifetimes = Lifetimes::new();
/// let [input, output] = [lifetimes.start(12), lifetimes.start(4)];
/// lifetimes.finish(input)?;
/// lifetimes.finish(output)?;
///
/// let mut arena = Arena::new(&PoolBuilder::default().build()?, &lifetimes.plan()?)?;
/// arena.write(input)?.copy_from_slice(&[1.0f32, 2.0, 3.0]);
/// let ([x], [y]) = arena.operands::<f32, 1, 1>([input], [output])?;
/// y[0] = x.iter().sum();
/// assert_eq!(arena.read::<f32>(output)?, [6.0]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct Arena {
    shape: Arc<Shape>,
    blocks: Vec<Buffer>,
    /// Kept between operations for its capacity.
    loans: Vec<Loan>,
}

impl Arena {
    /// Allocates what one run needs: the layout's activations and scratch.
    pub fn new(pool: &Pool, layout: &Layout) -> Result<Self> {
        Self::allocate(pool, Arc::new(Shape::new([layout], false)))
    }

    /// Allocates the layout's constants. Write them once, and then share this among all runs.
    pub fn for_constants(pool: &Pool, layout: &Layout) -> Result<Self> {
        Self::allocate(pool, Arc::new(Shape::new([layout], true)))
    }

    fn allocate(pool: &Pool, shape: Arc<Shape>) -> Result<Self> {
        let blocks = shape.requests().map(|request| pool.allocate(request)).collect::<Result<_>>()?;
        Ok(Self { shape, blocks, loans: Vec::with_capacity(LOANS) })
    }

    /// The bytes in all of its blocks.
    pub fn size(&self) -> usize {
        self.blocks.iter().map(Buffer::size).sum()
    }

    /// The tensor with this name. Look it up once, and not in every run.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.shape
            .find(name)
            .ok_or_else(|| Error::Mismatch(format!("the arena has no tensor named {name:?}")))
    }

    /// A tensor's address, in the pool's place, for a device's kernels or for C.
    ///
    /// Like every use of a tensor, this fails if it is not in this arena or is larger than planned.
    pub fn address(&self, tensor: Tensor) -> Result<NonNull<u8>> {
        let (block, bytes) = self.shape.locate(tensor)?;
        Ok(self.blocks[block].address().map_addr(|start| start.saturating_add(bytes.start)))
    }

    /// [Marks](Buffer::mark_used_by) every block, so that the arena may drop with work still queued.
    pub fn mark_used_by(&self, stream: &Stream) {
        self.blocks.iter().for_each(|block| block.mark_used_by(stream));
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Arena").field(&self.blocks).finish()
    }
}
