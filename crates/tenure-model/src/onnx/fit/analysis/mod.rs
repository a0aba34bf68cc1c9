//! Finds what is true of a model at every size, and describes it as a network of steps.

mod copies;
mod design;
mod facts;
mod fusion;
mod lists;
mod operators;
mod outline;
mod quantised;
mod size;
mod source;
mod stacks;
mod steps;
mod walked;

pub use copies::{Copies, absorbs_its_reader};
pub use design::Design;
pub use operators::{BLOCK, Kernel, Layout, Layouts, Reuse, is_element_wise, resized_axes};
pub use outline::Outline;
pub use quantised::{Pair, is_quantiser};
pub(crate) use size::{Form, Size};
pub use source::Source;
pub use stacks::{has_long_rows, stacked};
pub use steps::{Kernels, network};
