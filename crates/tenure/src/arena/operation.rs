//! Slices of an arena, and the checks that make them sound. These do not trust the plan.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::Arena;
use super::loan::Loan;
use crate::plan::Tensor;
use crate::{Error, Pod, Result};

impl Arena {
    /// A tensor's values. An error if they are on a device, or not whole aligned values.
    pub fn read<T: Pod>(&self, tensor: Tensor) -> Result<&[T]> {
        // SAFETY: `values` gives valid values, and none can change while the arena is shared.
        values(self, tensor).map(|values| unsafe { values.as_ref() })
    }

    /// A tensor's values, to change.
    pub fn write<T: Pod>(&mut self, tensor: Tensor) -> Result<&mut [T]> {
        self.operation().output(tensor)
    }

    /// An operator's inputs and outputs, all of one type. An error if an output shares bytes with
    /// another operand.
    #[allow(clippy::type_complexity)]
    pub fn operands<T: Pod, const INPUTS: usize, const OUTPUTS: usize>(
        &mut self,
        inputs: [Tensor; INPUTS],
        outputs: [Tensor; OUTPUTS],
    ) -> Result<([&[T]; INPUTS], [&mut [T]; OUTPUTS])> {
        let mut operation = self.operation();
        let mut views = (inputs.map(|_| Default::default()), outputs.map(|_| Default::default()));
        for (view, tensor) in views.0.iter_mut().zip(inputs) {
            *view = operation.input(tensor)?;
        }
        for (view, tensor) in views.1.iter_mut().zip(outputs) {
            *view = operation.output(tensor)?;
        }
        Ok(views)
    }

    /// Starts borrowing operands one by one, for an operator with mixed types or any number of them.
    pub fn operation(&mut self) -> Operation<'_> {
        self.loans.clear();
        Operation(self)
    }
}

/// Lends an [`Arena`]'s tensors to one operator. Inputs may share bytes with each other; an output
/// may share none with anything.
///
/// ```
/// # let mut lifetimes = tenure::plan::Lifetimes::new();
/// # let [pixels, scale, output] = [3, 4, 12].map(|bytes| lifetimes.start(bytes));
/// # [pixels, scale, output].into_iter().try_for_each(|tensor| lifetimes.finish(tensor))?;
/// # let mut arena = tenure::Arena::new(&tenure::PoolBuilder::default().build()?, &lifetimes.plan()?)?;
/// let mut operation = arena.operation();
/// let (x, factor) = (operation.input::<u8>(pixels)?, operation.input::<f32>(scale)?[0]);
/// for (y, &x) in operation.output::<f32>(output)?.iter_mut().zip(x) {
///     *y = f32::from(x) * factor;
/// }
/// assert!(operation.output::<u8>(pixels).is_err()); // it is lent as an input
/// # Ok::<(), tenure::Error>(())
/// ```
///
/// The slices end before the next operation starts:
///
/// ```compile_fail,E0499
/// fn alias(arena: &mut tenure::Arena, tensor: tenure::plan::Tensor) {
///     let first = arena.operation().output::<u8>(tensor).unwrap();
///     let second = arena.operation().output::<u8>(tensor).unwrap();
///     first[0] = second[0];
/// }
/// ```
#[derive(Debug)]
pub struct Operation<'a>(&'a mut Arena);

impl<'a> Operation<'a> {
    /// Borrows a tensor to read.
    pub fn input<T: Pod>(&mut self, tensor: Tensor) -> Result<&'a [T]> {
        // SAFETY: `values` gives valid values. The arena is ours for 'a, and `lend` lets no output
        // touch these bytes.
        self.lend(tensor, false).map(|values| unsafe { values.as_ref() })
    }

    /// Borrows a tensor to write, or to change in place.
    pub fn output<T: Pod>(&mut self, tensor: Tensor) -> Result<&'a mut [T]> {
        // SAFETY: as for `input`, and `lend` lets no other operand touch these bytes.
        self.lend(tensor, true).map(|mut values| unsafe { values.as_mut() })
    }

    fn lend<T: Pod>(&mut self, tensor: Tensor, unique: bool) -> Result<NonNull<[T]>> {
        let values = values::<T>(self.0, tensor)?;
        let addresses = values.addr().get()..values.addr().get() + values.len() * size_of::<T>();
        let wanted = Loan { tensor, addresses, unique };
        if let Some(loan) = self.0.loans.iter().find(|loan| loan.clashes_with(&wanted)) {
            let [first, second] = [loan.tensor, tensor].map(|tensor| self.0.shape.name(tensor));
            return Err(Error::Mismatch(format!(
                "tensors {first:?} and {second:?} share bytes, and one is an output"
            )));
        }
        self.0.loans.push(wanted);
        Ok(values)
    }
}

/// Aligned values inside one host block. They are initialised, because blocks start as zeros and
/// only plain data is written to them.
fn values<T: Pod>(arena: &Arena, tensor: Tensor) -> Result<NonNull<[T]>> {
    let (block, bytes) = arena.shape.locate(tensor)?;
    let block = &arena.blocks[block];
    if !block.place().is_host_visible() {
        return Err(Error::NotOnHost(block.place()));
    }
    block.check_inherited()?;
    if bytes.is_empty() {
        return Ok(NonNull::slice_from_raw_parts(NonNull::dangling(), 0));
    }
    let start = block.address().map_addr(|start| start.saturating_add(bytes.start)).cast::<T>();
    if bytes.end > block.size() || !start.is_aligned() || !bytes.len().is_multiple_of(size_of::<T>()) {
        let (name, kind) = (arena.shape.name(tensor), std::any::type_name::<T>());
        return Err(Error::Mismatch(format!("tensor {name:?} is not whole, aligned values of {kind}")));
    }
    Ok(NonNull::slice_from_raw_parts(start, bytes.len() / size_of::<T>()))
}
