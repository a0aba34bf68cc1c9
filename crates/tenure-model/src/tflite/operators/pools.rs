//! Pools.

use super::family::{Family, PLAIN, kind};
use super::window::{Sliding, pair};
use crate::Target;
use crate::graph::Sharing;
use crate::splitting::Rule;
use crate::tflite::demand::Demand;
use crate::tflite::kernels::Kernel;
use crate::tflite::schema::FLOAT32_TYPE;

pub const FAMILY: Family = Family {
    kinds: &[
        kind("AVERAGE_POOL_2D MAX_POOL_2D", [40, 40], [32, 36], "io").typed(0, "fbh").split(3, 6, &[0]),
        kind("L2_POOL_2D", [40, 40], [0, 0], "oi").typed(0, "f").split(1, 6, &[0]),
    ],
    demand,
    sharing,
    rules,
    ..PLAIN
};

fn sliding(kernel: &Kernel) -> Option<Sliding> {
    Sliding::new(kernel, [kernel.shape(0)?, kernel.output_shape()?], pair(kernel, 3, 0)?, [1, 1])
}

fn rules(kernel: &Kernel) -> Option<Vec<Rule>> {
    Some([sliding(kernel)?.rules(), vec![Rule::same(3)]].concat())
}

fn sharing(kernel: &Kernel) -> Option<Sharing> {
    sliding(kernel)
        .filter(|it| kernel.kind != "L2_POOL_2D" && it.input[3] == it.output[3])?
        .overlap(kernel, 0)
}

fn demand(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    match kernel.kind {
        "L2_POOL_2D" => demand.keep_shape(kernel.output_shape()?),
        "AVERAGE_POOL_2D" if target != Target::X86_64 => {
            demand.inspect(kernel, "io");
            if target != Target::CortexM55 && kernel.element(0)? != FLOAT32_TYPE {
                demand.borrow_any(4 * kernel.output_shape()?.last()?);
            }
        }
        _ => {}
    }
    Some(())
}
