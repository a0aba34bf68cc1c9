//! A file for each family of TFLite Micro's kernels: what they take from the arena on each target, which bytes
//! they can share, along which axes they can run in pieces, and how long they take.
//!
//! The Arm targets have CMSIS-NN's kernels, built with GCC and for speed, which is TFLite Micro's default.
//! The M55's use Helium, its vector instructions, and the M4's its DSP extension.

mod control;
mod convolutions;
mod custom;
mod element_wise;
mod family;
mod layout;
mod pads;
mod pools;
mod products;
mod reductions;
mod resize;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use control::{calls, is_stateful};
pub use family::{ALL, Cost, Signature};

use super::demand::Demand;
use super::kernels::Kernel;
use super::schema::{FLOAT32_TYPE, tensor};
use super::sizes::{Sizes, choose};
use crate::Target;
use crate::graph::{Scratch, Sharing};
use crate::splitting::Rule;
use family::{Family, Kind};

/// The letters of [`Kind::typed`], in the schema's order.
const TYPE_LETTERS: &[u8] = b"f-iul-?h-b-----U";

const FAMILIES: &[Family] = &[
    control::FAMILY,
    convolutions::FAMILY,
    custom::FAMILY,
    element_wise::FAMILY,
    layout::FAMILY,
    pads::FAMILY,
    pools::FAMILY,
    products::FAMILY,
    reductions::FAMILY,
    resize::FAMILY,
];

static BY_NAME: LazyLock<HashMap<&str, (&Family, &Kind)>> = LazyLock::new(|| {
    let kinds = FAMILIES.iter().flat_map(|family| family.kinds.iter().map(move |kind| (family, kind)));
    kinds.flat_map(|found| found.1.names.split(' ').map(move |name| (name, found))).collect()
});

fn find(kernel: &Kernel) -> Option<(&'static Family, &'static Kind)> {
    BY_NAME.get(kernel.kind).copied().filter(|found| found.0.is_custom == kernel.builtin.is_none())
}

pub fn is_priced(kind: &str) -> bool {
    BY_NAME.contains_key(kind)
}

pub fn demand(kernel: &Kernel, target: Target) -> Demand {
    let mut demand = Demand { options: (0, 1), ..Demand::default() };
    let Some((family, kind)) = find(kernel) else { return demand };
    let (options, data) = (choose(kind.options, target), choose(kind.data, target));
    let alignment = match options {
        _ if options == 0 || !options.is_multiple_of(4) => 1,
        _ if matches!(kernel.kind, "VAR_HANDLE" | "FULLY_CONNECTED") => Sizes::of(target).pointer,
        _ => 4,
    };
    demand.options = (options, alignment);
    demand.initial.extend((data > 0).then_some(data));
    demand.inspect(kernel, kind.inspected);
    demand.is_known =
        (family.demand)(&mut demand, kernel, target).is_some() && takes_its_types(kernel, family, kind);
    demand
}

fn takes_its_types(kernel: &Kernel, family: &Family, kind: &Kind) -> bool {
    let Some((data, letters)) = kind.types else { return true };
    let letter = kernel.element(data).and_then(|element| TYPE_LETTERS.get(usize::from(element)));
    letter.is_some_and(|letter| letters.as_bytes().contains(letter))
        && !is_hybrid(kernel, family, kind)
        && kernel.inputs.iter().flatten().all(|input| input.table.locate(tensor::SPARSITY).is_none())
}

/// With integer weights, a float input is quantised by its own range, which a piece does not share.
fn is_hybrid(kernel: &Kernel, family: &Family, kind: &Kind) -> bool {
    let element = kind.types.and_then(|(data, _)| kernel.element(data));
    family.has_weights && element == Some(FLOAT32_TYPE) && kernel.element(1) != element
}

/// Where no target is stated.
pub fn scratch(kernel: &Kernel) -> Scratch {
    let usual = if kernel.builtin.is_some() { Scratch::None } else { Scratch::Unknown };
    find(kernel).map_or(usual, |(family, _)| (family.scratch)(kernel))
}

pub fn sharing(kernel: &Kernel) -> Sharing {
    find(kernel).and_then(|(family, _)| (family.sharing)(kernel)).unwrap_or_default()
}

pub fn outgrows_output(kernel: &Kernel) -> bool {
    find(kernel).and_then(|(family, _)| (family.outgrows_output)(kernel)) == Some(true)
}

/// They hold only for an operator that keeps to the signature.
pub fn rules(kernel: &Kernel) -> Option<(&'static Signature, Vec<Rule>)> {
    let (family, kind) = find(kernel).filter(|(family, kind)| !is_hybrid(kernel, family, kind))?;
    Some((kind.signature.as_ref()?, (family.rules)(kernel)?))
}

pub fn cost(kernel: &Kernel) -> Cost {
    find(kernel).and_then(|(family, _)| (family.cost)(kernel)).unwrap_or(Cost::computing(kernel, 0.0, 1.0))
}
