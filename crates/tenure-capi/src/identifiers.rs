//! Roles and tensors, from the numbers that C knows them by.

use tenure::plan::{Role, Tensor};

use crate::boundary::Failure;

/// A role: the tensor is passed from operator to operator within a run.
pub const TENURE_ACTIVATION: u32 = 0;
/// A role: the tensor is written once and read by every run. It needs no finishing.
pub const TENURE_CONSTANT: u32 = 1;
/// A role: the tensor is one operator's working memory.
pub const TENURE_SCRATCH: u32 = 2;

pub fn role_of(role: u32) -> Result<Role, Failure> {
    match role {
        TENURE_ACTIVATION => Ok(Role::Activation),
        TENURE_CONSTANT => Ok(Role::Constant),
        TENURE_SCRATCH => Ok(Role::Scratch),
        _ => Err(Failure::invalid(format!("the role {role} is unknown"))),
    }
}

pub fn known(tensor: Option<Tensor>, number: usize) -> Result<Tensor, Failure> {
    tensor.ok_or_else(|| Failure::invalid(format!("there is no tensor {number}")))
}
