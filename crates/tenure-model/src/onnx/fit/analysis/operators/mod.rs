//! What each operator makes: the size of every axis, and whether it can be computed in pieces.
//!
//! An operator that is not described here runs whole, and so does one whose description gives up.

mod attention;
mod axes;
mod element_wise;
mod layout;
mod products;
mod reductions;
mod resize;
mod signatures;
mod windows;

pub use axes::{Cuttable, Operands, Outputs, Shape};
pub use element_wise::is_element_wise;
pub use resize::resized_axes;
pub use signatures::is_understood;
pub use windows::departs_from_specification;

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
