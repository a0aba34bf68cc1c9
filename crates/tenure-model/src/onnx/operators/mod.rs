//! A file for each family of operators. It has their signatures, the size of every axis that they make,
//! whether that axis can be computed in pieces, and what their kernels cost.
//!
//! A rule is written once, over [`Size`](super::size::Size)s. A plan applies it to constants, and a fit to
//! expressions over the inputs' axes.

mod attention;
mod blocked;
mod classical;
mod element_wise;
mod family;
mod generators;
mod indexing;
mod kernel;
mod operands;
mod outputs;
mod products;
mod reductions;
mod reshapes;
mod resize;
mod selections;
mod signal;
mod windows;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use blocked::pad_channels;
pub use classical::element as classical_element;
pub use element_wise::is_element_wise;
pub use family::{BLOCKED_DOMAIN, CLASSICAL_DOMAIN};
pub use generators::measured;
pub use indexing::{concatenated, slice_runs};
pub use kernel::{BLOCK, Kernel, Layout, Layouts, Reuse};
pub use operands::Operands;
pub use outputs::{Cuttable, Outputs, Sizes};
pub use reductions::reduced_axes;
pub use reshapes::permutation;
pub use resize::resized_axes;
pub use selections::{fixed_axes, rank, worst_case};
pub use windows::padding;

use super::node::{Node, Outcome, Stop};
use super::size::fitted;
use super::value::Shape;
use crate::graph::Dim;
use family::{Family, Rule};

const FAMILIES: &[Family] = &[
    attention::FAMILY,
    blocked::FAMILY,
    classical::FAMILY,
    element_wise::CONVERSIONS,
    element_wise::FAMILY,
    generators::FAMILY,
    indexing::FAMILY,
    products::FAMILY,
    reductions::FAMILY,
    reshapes::FAMILY,
    resize::FAMILY,
    selections::FAMILY,
    signal::FAMILY,
    windows::FAMILY,
];

type Found = (&'static Family, &'static Rule);

fn find(node: &Node) -> Option<Found> {
    static BY_NAME: LazyLock<HashMap<(&str, &str), Found>> = LazyLock::new(|| {
        let rules = FAMILIES.iter().flat_map(|family| family.rules.iter().map(move |rule| (family, rule)));
        rules.flat_map(|found| found.1.names().map(move |name| (name, found))).collect()
    });
    BY_NAME.get(&(node.proto.domain, node.kind())).copied()
}

/// It may describe more outputs than the node has.
pub fn describe(node: &Operands) -> Outcome<Outputs> {
    let (_, rule) = find(node).ok_or(Stop::UnknownOperator)?;
    let outputs = (rule.describe)(node)?;
    if rule.has_signature() { Ok(outputs) } else { node.at_fixed_sizes(outputs) }
}

/// The outputs' shapes in one run.
pub fn infer(node: &Node) -> Outcome<Vec<Shape>> {
    let outputs = describe(&Operands::from(node))?;
    Ok([outputs.first()].iter().chain(&outputs.others).chain(&outputs.bounds).map(|it| fitted(it)).collect())
}

/// Whether the node has an input or an attribute that its rule does not allow for.
pub fn exceeds_signature(node: &Node) -> bool {
    find(node).is_some_and(|(_, rule)| rule.is_exceeded_by(node))
}

/// Whether ONNX Runtime gives the node other sizes or values than the specification does, or its
/// kernels disagree among themselves.
pub fn departs_from_specification(node: &Node) -> bool {
    windows::departs_from_specification(node) || resize::has_doubtful_size(node)
}

/// `output` is the shape of the first.
pub fn kernel(node: &Node, output: &[Dim]) -> Kernel {
    find(node).and_then(|(family, _)| (family.kernel)(node, output)).unwrap_or_default()
}
