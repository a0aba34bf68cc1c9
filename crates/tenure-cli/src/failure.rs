/// Why the command ends with a status other than 0.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Failure {
    pub status: u8,
    pub message: String,
}

impl Failure {
    /// The input was good, and the answer is no.
    pub fn negative(message: impl ToString) -> Self {
        Self { status: 1, message: message.to_string() }
    }

    /// Bad input or usage.
    pub fn bad_input(message: impl ToString) -> Self {
        Self { status: 2, message: message.to_string() }
    }
}

impl From<tenure_formats::Error> for Failure {
    fn from(error: tenure_formats::Error) -> Self {
        Self::bad_input(error)
    }
}

impl From<tenure::Error> for Failure {
    fn from(error: tenure::Error) -> Self {
        match error {
            tenure::Error::OutOfMemory(_) | tenure::Error::TooLarge => Self::negative(error),
            _ => Self::bad_input(error),
        }
    }
}
