//! ONNX models. Every size is a number by the time an operator is looked at, so shapes are inferred
//! by running the graph on shapes, and on the values of the small constants that decide them.

mod bindings;
mod control;
mod doubts;
mod element;
mod fit;
mod flags;
mod fold;
mod formula;
mod largest;
mod loops;
mod message;
mod monotone;
mod node;
mod operators;
mod outputs;
mod outside;
mod proto;
mod rehearsal;
mod sequence;
mod settle;
mod sharing;
mod size;
mod slim;
mod sort;
mod types;
mod value;
mod walk;
mod wire;

pub use fit::{Choice, Fitter, weight_files};
pub use outside::leave_outside;
pub use proto::{has_signature, parse, reorder};
pub use slim::without_weights;
pub use walk::read;

/// A cache line, and what ONNX Runtime uses.
pub const ALIGNMENT: u64 = 64;
