//! The bytes that an operation has borrowed.

use std::ops::Range;

use crate::plan::Tensor;

pub(super) struct Loan {
    pub tensor: Tensor,
    pub addresses: Range<usize>,
    pub unique: bool,
}

impl Loan {
    #[inline]
    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.unique || other.unique)
            && self.addresses.start.max(other.addresses.start) < self.addresses.end.min(other.addresses.end)
    }
}
