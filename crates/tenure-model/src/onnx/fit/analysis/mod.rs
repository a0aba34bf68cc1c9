//! Finds what is true of a model at every size, and describes it as a network of steps.

mod facts;
mod lists;
mod operators;
mod quantised;
mod reuse;
mod size;
mod source;
mod steps;
mod walked;

pub use operators::resized_axes;
pub use quantised::{Pair, is_quantiser};
pub use reuse::Outline;
pub(crate) use size::{Form, Size};
pub use source::Source;
pub use steps::{SEQUENCE_OPSET, network};
