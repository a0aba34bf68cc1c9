//! Pads.

use super::family::{Cost, Family, PLAIN, kind};
use crate::Target;
use crate::graph::{Dim, Scratch, Sharing, product};
use crate::splitting::{Rule, Window};
use crate::tflite::demand::{Demand, INDEX_SCRATCH};
use crate::tflite::kernels::Kernel;

pub const FAMILY: Family = Family {
    kinds: &[
        kind("PAD PADV2", [0, 0], [56, 56], "io").typed(0, "fbhi").split(6, 0, &[0]),
        kind("MIRROR_PAD", [4, 1], [20, 20], "io").typed(0, "fb").split(3, 1, &[0]),
    ],
    demand,
    scratch: |kernel| if mirrors(kernel) { Scratch::AtMost(INDEX_SCRATCH) } else { Scratch::None },
    sharing,
    rules,
    cost: |kernel| (!mirrors(kernel)).then(|| Cost::copying(kernel)),
    ..PLAIN
};

fn mirrors(kernel: &Kernel) -> bool {
    kernel.kind == "MIRROR_PAD"
}

fn rules(kernel: &Kernel) -> Option<Vec<Rule>> {
    let rule = |(axis, &[front, back]): (usize, &[Dim; 2])| match [front, back] {
        [0, 0] => Rule::same(axis),
        // The rows that are mirrored must be right too.
        _ if mirrors(kernel) => Rule::of_first(axis, axis, Window::sliding(1, [2 * front.max(back); 2])),
        padding => Rule::of_first(axis, axis, Window::sliding(1, padding)),
    };
    Some(kernel.constant(1)?.as_chunks().0.iter().enumerate().map(rule).collect())
}

/// The output runs ahead of the input by the padding so far, which is greatest at the last element.
fn sharing(kernel: &Kernel) -> Option<Sharing> {
    let (input, output, paddings) = (kernel.shape(0)?, kernel.output_shape()?, kernel.constant(1)?);
    if mirrors(kernel) || input.len() != output.len() || paddings.len() != 2 * input.len() {
        return None;
    }
    let mut last = 0;
    for ((&size, &padded), &[before, after]) in input.iter().zip(output).zip(paddings.as_chunks().0) {
        if before < 0 || after < 0 || padded != before + size + after {
            return None;
        }
        last = last * padded + before + size - 1;
    }
    kernel.overlap_by_elements(last + 1 - product(input))
}

fn demand(demand: &mut Demand, kernel: &Kernel, _target: Target) -> Option<()> {
    if mirrors(kernel) {
        demand.scratch.extend([4 * kernel.shape(0)?.len() as u64; 2]);
    }
    Some(())
}
