//! Runs a small convolutional network from two threads, in planned arenas.

mod kernels;
mod model;

use std::thread;

use model::{Model, SIDE};
use tenure::plan::Role;
use tenure::{Arenas, HostBuffer, PoolBuilder, Result};

fn main() -> Result<()> {
    let pool = PoolBuilder::default().build()?;
    let model = Model::new(&pool)?;
    for role in [Role::Activation, Role::Scratch] {
        let totals = model.layout.totals(role);
        println!("{role:?}: {} bytes, or {} with no reuse", totals.planned_bytes, totals.total_bytes);
    }

    let arenas = Arenas::new([&model.layout]);
    arenas.populate(&pool, 2)?;
    let classify = |seed: usize| -> Result<()> {
        let image = HostBuffer::from_fn(&pool, 3 * SIDE * SIDE, kernels::pattern(seed))?;
        let mut arena = arenas.acquire()?;
        println!("image {seed}: {:.2?}", model.run(&mut arena, &image)?);
        Ok(())
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| (0..3).try_for_each(classify));
        (3..6).try_for_each(classify).and(other.join().expect("the other thread panicked"))
    })
}
