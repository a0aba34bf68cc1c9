//! Fits an ONNX model: writes its stages as loops, whose order ONNX Runtime cannot change.

mod analysis;
mod fitter;
mod forms;
mod session;
mod weights;
mod writing;

pub use fitter::{Choice, Fitter};
pub use weights::files as weight_files;
