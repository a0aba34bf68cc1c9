//! Finds what is true of a model at every size, and describes it as a network of steps.

mod copies;
mod design;
mod facts;
mod fusion;
mod lists;
mod outline;
mod quantised;
mod source;
mod stacks;
mod steps;
mod walked;

pub use copies::{Copies, absorbs_its_reader};
pub use design::Design;
pub use outline::Outline;
pub use quantised::{Pair, is_quantiser};
pub use source::Source;
pub use stacks::{has_long_rows, stacked};
pub use steps::{Kernels, network};
