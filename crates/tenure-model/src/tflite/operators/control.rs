//! Operators that call other graphs, or keep state between runs.

use super::family::{Family, PLAIN, kind};
use crate::error::Result;
use crate::graph::Storage;
use crate::tflite::kernels::Kernel;

pub const FAMILY: Family = Family {
    kinds: &[
        kind("WHILE", [8, 8], [8, 8], ""),
        kind("IF", [8, 8], [8, 8], "0"),
        kind("CALL_ONCE", [4, 4], [8, 8], ""),
        kind("VAR_HANDLE", [16, 8], [4, 4], ""),
        kind("READ_VARIABLE", [0, 0], [0, 0], "0"),
        kind("ASSIGN_VARIABLE", [0, 0], [4, 0], "1"),
    ],
    ..PLAIN
};

/// The indices of the subgraphs that it runs.
pub fn calls(kernel: &Kernel) -> Result<Vec<i32>> {
    let count = match kernel.builtin {
        Some("IF" | "WHILE") => 2,
        Some("CALL_ONCE") => 1,
        _ => 0,
    };
    (0..count).map(|field| kernel.options.map_or(Ok(0), |options| options.int(field, 0))).collect()
}

pub fn is_stateful(kernel: &Kernel) -> bool {
    let mut operands = kernel.inputs.iter().chain(&kernel.outputs).flatten();
    operands.any(|operand| kernel.tensor(operand).storage == Storage::Variable)
        || matches!(
            kernel.builtin,
            None | Some("IF" | "WHILE" | "CALL_ONCE")
                | Some("RANDOM_UNIFORM" | "RANDOM_STANDARD_NORMAL" | "MULTINOMIAL")
        )
}
