use std::fmt;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model cannot be read, planned or written. The message says what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The file cannot be read, or memory ran out.
    Io(std::io::ErrorKind),
    /// The model is damaged or exceeds a limit, or an option does not suit it.
    BadInput,
    /// A size must be given with [`Options::dim`](crate::Options::dim) or
    /// [`Options::shape`](crate::Options::shape).
    UnknownShape,
    /// [`Model::fit`](crate::Model::fit) found no way to run the model in the memory given.
    #[non_exhaustive]
    DoesNotFit {
        /// The least that it did find.
        least_bytes: u64,
    },
    /// The planner failed, as when no plan fits its capacity.
    Planner(tenure_plan::ErrorKind),
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn bad_input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadInput, message)
    }

    pub(crate) fn io(error: impl Into<std::io::Error>) -> Self {
        let error = error.into();
        Self::new(ErrorKind::Io(error.kind()), error.to_string())
    }

    /// A fault in the file's encoding.
    pub(crate) fn damaged(fault: impl fmt::Display) -> Self {
        Self::bad_input(format!("the model is truncated or damaged: {fault}"))
    }

    pub(crate) fn too_many(limit: usize, what: &str) -> Self {
        Self::bad_input(format!("the model exceeds the limit of {limit} {what}"))
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<tenure_plan::Error> for Error {
    fn from(error: tenure_plan::Error) -> Self {
        Self::new(ErrorKind::Planner(error.kind()), error.to_string())
    }
}
