//! Planned arenas, through their public interface.

mod counting;
#[path = "../../examples/network/kernels.rs"]
mod kernels;
#[path = "../../examples/network/model.rs"]
mod model;
mod network;
mod operands;
mod sets;

use tenure::plan::{Lifetimes, Tensor};
use tenure::{Pool, PoolBuilder};

fn host() -> Pool {
    PoolBuilder::default().build().unwrap()
}

/// Tensors of these sizes, all live together.
fn together<const N: usize>(sizes: [u64; N]) -> (Lifetimes, [Tensor; N]) {
    let mut lifetimes = Lifetimes::new();
    let tensors = sizes.map(|bytes| lifetimes.start(bytes));
    tensors.iter().for_each(|&tensor| lifetimes.finish(tensor).unwrap());
    (lifetimes, tensors)
}
