//! How the cost of a call changes with threads and with live blocks: `cargo bench -p tenure --bench scaling`.
//!
//! Each figure is the best of several rounds, which alternate so that noise hits all alike.

use std::hint::black_box;
use std::time::Instant;

use tenure::{Buffer, Pool, PoolBuilder};

const ROUNDS: usize = 7;
const PAIRS: usize = 2_000_000;

/// Live blocks, of which a random one is replaced again and again.
struct Churn<'a> {
    pool: &'a Pool,
    live: Vec<Option<Buffer>>,
    sizes: Vec<usize>,
    random: fastrand::Rng,
}

impl<'a> Churn<'a> {
    fn new(pool: &'a Pool, blocks: usize, sizes: &std::ops::Range<usize>) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let sizes: Vec<usize> = (0..1024).map(|_| random.usize(sizes.clone())).collect();
        let live = (0..blocks).map(|index| pool.allocate(sizes[index % 1024]).ok()).collect();
        Self { pool, live, sizes, random }
    }

    /// Nanoseconds for each allocate and free.
    fn run(&mut self, pairs: usize) -> f64 {
        let start = Instant::now();
        for index in 0..pairs {
            let place = self.random.usize(..self.live.len());
            self.live[place] = None;
            self.live[place] =
                Some(black_box(self.pool.allocate(self.sizes[index % 1024]).expect("there is memory")));
        }
        start.elapsed().as_secs_f64() * 1e9 / pairs as f64
    }
}

fn best_of_rounds(mut measure: impl FnMut(usize) -> f64) -> [f64; 2] {
    (0..ROUNDS).fold([f64::MAX; 2], |best, _| [0, 1].map(|case| best[case].min(measure(case))))
}

fn main() -> tenure::Result<()> {
    let (small, large) = (1..2048, 4 << 10..512 << 10);
    let pool = PoolBuilder::default().build()?;
    let [one, two] = best_of_rounds(|case| {
        let (threads, start) = (case + 1, Instant::now());
        std::thread::scope(|scope| {
            (0..threads).for_each(|_| drop(scope.spawn(|| Churn::new(&pool, 64, &small).run(PAIRS))))
        });
        start.elapsed().as_secs_f64() * 1e9 / (threads * PAIRS) as f64
    });
    println!("small blocks: {one:.1} ns a pair on one thread; two threads reach {:.2} × its rate", one / two);

    for (name, sizes) in [("small", small), ("large", large)] {
        for blocks in [1000, 10_000] {
            let pools = [PoolBuilder::default().build()?, PoolBuilder::default().build()?];
            let mut churns =
                [Churn::new(&pools[0], blocks, &sizes), Churn::new(&pools[1], 10 * blocks, &sizes)];
            let [few, many] = best_of_rounds(|case| churns[case].run(PAIRS / 4));
            println!(
                "{name} blocks: {few:.1} ns a pair with {blocks} live; ten times as many cost {:.2} ×",
                many / few
            );
        }
    }
    Ok(())
}
