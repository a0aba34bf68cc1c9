//! Whether everything that a file says about an operator is understood. Only such an operator is split,
//! since a newer schema may give a field or a version any meaning.

use crate::graph::Storage;
use crate::tflite::flatbuffer::Table;
use crate::tflite::kernels::{Kernel, Operand};
use crate::tflite::operators::{ALL, Signature};
use crate::tflite::schema::{operator, operator_code, quantization, tensor};

pub fn is_understood(kernel: &Kernel, &Signature { newest_version, fields, computed }: &Signature) -> bool {
    let is_given = |(at, input): (usize, &Option<&Operand>)| {
        computed == ALL || computed.contains(&at) || input.is_none_or(|input| !input.data.is_empty())
    };
    kernel.code.int(operator_code::VERSION, 1).is_ok_and(|version| version <= newest_version)
        && kernel.code.ends_before(operator_code::FIELD_COUNT)
        && kernel.options.is_none_or(|options| options.ends_before(fields))
        && has_only_options(kernel.table)
        && kernel.inputs.iter().enumerate().all(is_given)
        && kernel.inputs.iter().chain(&kernel.outputs).flatten().all(|it| is_plain(kernel, it))
}

/// A copy of an operator gets its builtin options, and nothing else.
fn has_only_options(table: Table) -> bool {
    let lists = [operator::CUSTOM_OPTIONS, operator::MUTATING_INPUTS, operator::INTERMEDIATES];
    lists.into_iter().all(|field| table.bytes(field).is_ok_and(<[u8]>::is_empty))
        && table.long(operator::LARGE_OPTIONS_OFFSET) == Ok(0)
        && table.locate(operator::LATER_OPTIONS).is_none()
        && table.ends_before(operator::FIELD_COUNT)
}

fn is_plain(kernel: &Kernel, operand: &Operand) -> bool {
    let is_affine =
        |it: Table| it.locate(quantization::DETAILS).is_none() && it.ends_before(quantization::FIELD_COUNT);
    kernel.tensor(operand).storage != Storage::Variable
        && operand.table.locate(tensor::SPARSITY).is_none()
        && operand.table.ends_before(tensor::FIELD_COUNT)
        && operand.table.table(tensor::QUANTIZATION).is_ok_and(|it| it.is_none_or(is_affine))
}
