//! Views for `ndarray`.

use ndarray::{ArrayView, ArrayViewMut, Dimension, ShapeError, StrideShape};

use super::{Buffer, SharedBuffer};
use crate::{Error, Pod, Result};

fn mismatch(error: ShapeError) -> Error {
    Error::Mismatch(format!("the shape does not fit the buffer: {error}"))
}

impl Buffer {
    /// The contents as an array, which may leave values at the end unused.
    pub fn as_array<T: Pod, D: Dimension>(
        &self,
        shape: impl Into<StrideShape<D>>,
    ) -> Result<ArrayView<'_, T, D>> {
        ArrayView::from_shape(shape, self.as_slice()?).map_err(mismatch)
    }

    /// The contents as an array to change.
    pub fn as_array_mut<T: Pod, D: Dimension>(
        &mut self,
        shape: impl Into<StrideShape<D>>,
    ) -> Result<ArrayViewMut<'_, T, D>> {
        ArrayViewMut::from_shape(shape, self.as_mut_slice()?).map_err(mismatch)
    }
}

impl SharedBuffer {
    /// The contents as an array, which may leave values at the end unused.
    pub fn as_array<T: Pod, D: Dimension>(
        &self,
        shape: impl Into<StrideShape<D>>,
    ) -> Result<ArrayView<'_, T, D>> {
        ArrayView::from_shape(shape, self.as_slice()?).map_err(mismatch)
    }
}
