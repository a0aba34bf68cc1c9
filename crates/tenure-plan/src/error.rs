/// Why there is no plan. The message names the buffers at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    buffers: Vec<usize>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input contradicts itself or exceeds a limit.
    BadInput,
    /// The offsets given to [`Problem::verify`](crate::Problem::verify) break a rule.
    InvalidPlan,
    /// It is proved that no plan fits the capacity.
    #[non_exhaustive]
    Impossible {
        /// No plan is smaller than this.
        lower_bound: u64,
    },
    /// The search ended before it found a plan that fits the capacity. One may exist.
    #[non_exhaustive]
    NotFound {
        /// No plan is smaller than this.
        lower_bound: u64,
        /// The smallest arena that was found.
        best_bytes: u64,
    },
    /// There is no memory left to record the problem.
    OutOfMemory,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, buffers: &[usize], message: String) -> Self {
        Self { kind, message, buffers: buffers.to_vec() }
    }

    pub(crate) fn bad_input(buffers: &[usize], message: String) -> Self {
        Self::new(ErrorKind::BadInput, buffers, message)
    }

    /// The same error, with each buffer's index looked up in `indices`.
    pub(crate) fn renumbered(mut self, indices: &[usize]) -> Self {
        self.buffers.iter_mut().for_each(|buffer| *buffer = indices[*buffer]);
        self
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The indices of the buffers that the message names, in its order.
    pub fn buffers(&self) -> &[usize] {
        &self.buffers
    }
}
