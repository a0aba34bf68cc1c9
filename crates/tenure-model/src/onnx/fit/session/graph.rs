//! One graph as ONNX Runtime runs it, in no more detail than its memory needs.

use crate::graph::TensorId;
use crate::onnx::operators::Kernel;

pub type ValueId = usize;

#[derive(Default)]
pub struct Graph {
    pub values: Vec<Value>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<ValueId>,
}

/// An activation. One that no node makes belongs to an outer graph, or to the caller.
#[derive(Clone)]
pub struct Value {
    pub tensor: TensorId,
    pub bytes: u64,
    /// The runtime knows its shape as numbers.
    pub is_static: bool,
    /// Values that the runtime knows to have one shape have one number here.
    pub shape: Option<usize>,
}

#[derive(Default)]
pub struct Node {
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    pub kernel: Kernel,
    /// Scratch that does not follow the output's size.
    pub fixed_scratch: u64,
    pub origin: Origin,
    pub call: Option<Call>,
}

/// The runtime numbers its nodes as it makes them, and those numbers decide their order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    #[default]
    File,
    Fusion,
    Layout,
    /// A copy back into the plain layout.
    Last,
}

pub enum Call {
    Branch(Graph),
    /// Its results are stacks.
    Loop {
        turns: u64,
        body: Graph,
        is_scan: bool,
        /// The file declares their shapes as numbers.
        is_fixed: bool,
    },
}
