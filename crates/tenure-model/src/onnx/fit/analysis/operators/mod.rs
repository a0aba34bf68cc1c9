//! A file for each family of operators: the size of every axis that one makes, whether it can be computed
//! in pieces, and what its kernel costs.
//!
//! An operator that is not described here runs whole, and so does one whose description gives up.

mod attention;
mod axes;
mod element_wise;
mod kernel;
mod layout;
mod products;
mod reductions;
mod resize;
mod signatures;
mod windows;

pub use axes::{Cuttable, Operands, Outputs, Shape};
pub use element_wise::is_element_wise;
pub use kernel::{BLOCK, Kernel, Layout, Layouts, Reuse};
pub use resize::resized_axes;
pub use signatures::is_understood;

use crate::graph::Dim;
use crate::onnx::node::Node;

/// Whether ONNX Runtime gives the node other sizes or values than the specification does, or its
/// kernels disagree among themselves.
pub fn departs_from_specification(node: &Node) -> bool {
    windows::departs_from_specification(node) || resize::has_doubtful_size(node)
}

/// For a node whose sizes cannot be told: the axes that never change, if its outputs have one rank in every run.
/// It has `operands` if its inputs' shapes are known.
pub fn fixed_axes(node: &Node, operands: Option<&Operands>) -> Option<&'static [usize]> {
    let has_one_rank = match (Some(node.kind()).filter(|_| node.is_standard())?, operands) {
        ("NonZero", Some(_)) => return Some(&[0]),
        ("NonMaxSuppression", _) => return Some(&[1]),
        ("Range" | "NonZero", _) | ("Compress" | "Unique", Some(_)) => true,
        ("Slice" | "Split" | "Pad" | "Tile" | "Resize" | "TopK" | "OneHot", Some(_)) => true,
        ("Reshape" | "Expand", Some(operands)) => operands.fixed(1).is_some(),
        ("ConstantOfShape", Some(operands)) => operands.fixed(0).is_some(),
        _ => false,
    };
    has_one_rank.then_some(&[])
}

/// `output` is the shape of the first.
pub fn kernel(node: &Node, output: &[Dim]) -> Kernel {
    let families = [
        element_wise::kernel,
        reductions::kernel,
        layout::kernel,
        products::kernel,
        attention::kernel,
        windows::kernel,
        resize::kernel,
    ];
    families.into_iter().find_map(|kernel| kernel(node, output)).unwrap_or_default()
}

/// `None` if the sizes cannot be told. The node's signature must be understood.
pub fn describe(node: &Operands) -> Option<Outputs> {
    let families = [
        element_wise::describe,
        reductions::describe,
        layout::describe,
        products::describe,
        attention::describe,
        windows::describe,
        resize::describe,
    ];
    families.into_iter().find_map(|describe| describe(node))
}
