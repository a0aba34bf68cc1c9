//! How the cost of a call changes with threads and with live blocks: `cargo bench -p tenure --bench scaling`.
//!
//! Each figure is the median of several rounds, which alternate so that noise hits all alike.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use tenure::{Pool, PoolBuilder};

const ROUNDS: usize = 11;
const PAIRS: usize = 200_000;
const LIVE: [usize; 3] = [1000, 10_000, 100_000];

/// Live blocks, of which a random one is replaced again and again.
struct Churn<B, A> {
    allocate: A,
    live: Vec<Option<B>>,
    sizes: Vec<usize>,
    random: fastrand::Rng,
}

impl<B, A: Fn(usize) -> B> Churn<B, A> {
    fn new(allocate: A, blocks: usize, sizes: &Range<usize>, seed: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let sizes: Vec<usize> = (0..1024).map(|_| random.usize(sizes.clone())).collect();
        let live = (0..blocks).map(|index| Some(allocate(sizes[index % 1024]))).collect();
        let mut churn = Self { allocate, live, sizes, random };
        // This leaves holes all over, and the first blocks of the list anywhere among the others.
        churn.run(blocks, 3 * blocks);
        churn.random.shuffle(&mut churn.live);
        churn
    }

    /// Nanoseconds for each allocate and free, among the first `changing` blocks.
    fn run(&mut self, changing: usize, pairs: usize) -> f64 {
        let start = Instant::now();
        for index in 0..pairs {
            let place = self.random.usize(..changing);
            self.live[place] = None;
            self.live[place] = Some(black_box((self.allocate)(self.sizes[index % 1024])));
        }
        start.elapsed().as_secs_f64() * 1e9 / pairs as f64
    }
}

fn median_of_rounds<const N: usize>(mut measure: impl FnMut(usize) -> f64) -> [f64; N] {
    let mut rounds: [[f64; N]; ROUNDS] = std::array::from_fn(|_| std::array::from_fn(&mut measure));
    std::array::from_fn(|case| {
        rounds.sort_by(|a, b| a[case].total_cmp(&b[case]));
        rounds[ROUNDS / 2][case]
    })
}

fn from_pool(pool: Pool) -> impl Fn(usize) -> tenure::Buffer + Clone {
    move |size| pool.allocate(size).expect("there is memory")
}

/// A block with no handle, as the hooks and C have. Its list is a quarter the size of a list of buffers.
struct Address(&'static Pool, NonNull<u8>);

fn addresses_from(pool: Pool) -> impl Fn(usize) -> Address {
    let pool = &*Box::leak(Box::new(pool));
    move |size| Address(pool, pool.allocate_raw(size).expect("there is memory"))
}

impl Drop for Address {
    fn drop(&mut self) {
        // SAFETY: nothing else has the address.
        unsafe { self.0.free_raw(self.1.as_ptr()) }.expect("it is live");
    }
}

fn new_pool() -> Pool {
    PoolBuilder::default().build().expect("there is memory")
}

fn by_threads(sizes: &Range<usize>) {
    let allocate = from_pool(new_pool());
    let [one, two] = median_of_rounds(|case| {
        let (threads, start) = (case + 1, Instant::now());
        let work = |seed| Churn::new(&allocate, 64, sizes, seed).run(64, 10 * PAIRS);
        std::thread::scope(|scope| (0..threads).for_each(|seed| drop(scope.spawn(move || work(seed)))));
        start.elapsed().as_secs_f64() * 1e9 / (threads * 10 * PAIRS) as f64
    });
    println!(
        "Small blocks take {one:.0} ns on one thread, and two threads reach {:.2} × its rate.",
        one / two
    );
}

/// Where all blocks change, the records of the larger sets no longer fit the processor's caches.
fn by_live_blocks<B, A: Fn(usize) -> B>(label: &str, allocator: impl Fn() -> A, sizes: &Range<usize>) {
    let mut churns = LIVE.map(|blocks| Churn::new(allocator(), blocks, sizes, 0));
    let cells = [[LIVE[0]; 3], LIVE].map(|changing| {
        let [few, more, most] = median_of_rounds(|case| churns[case].run(changing[case], PAIRS));
        format!("{few:.0}, {more:.0}, {most:.0}")
    });
    println!("| {label} | {} |", cells.join(" | "));
}

/// No idle extent fits, so each block needs a search for addresses among the gaps.
fn by_gaps() {
    let [few, most] = median_of_rounds(|case| {
        let allocate = |pool: &Pool, size| pool.allocate(size).expect("there is memory");
        let (pool, blocks) = (new_pool(), [LIVE[0], LIVE[2]][case]);
        let all: Vec<_> = (0..2 * blocks).map(|_| allocate(&pool, 150 << 10)).collect();
        let _live: Vec<_> = all.into_iter().step_by(2).collect();
        pool.trim();
        let start = Instant::now();
        let more: Vec<_> = (0..2000).map(|_| allocate(&pool, 350 << 10)).collect();
        start.elapsed().as_secs_f64() * 1e9 / more.len() as f64
    });
    println!("Growing takes {few:.0} ns among {} gaps, and {most:.0} ns among {}.", LIVE[0], LIVE[2]);
}

fn main() {
    let (small, large) = (1..2048, 4 << 10..512 << 10);
    by_threads(&small);
    by_gaps();
    println!("\n| ns with {LIVE:?} live | {} of them change | all change |\n|---|---|---|", LIVE[0]);
    for (name, sizes) in [("small", small), ("large", large)] {
        by_live_blocks(&format!("tenure, {name}"), || from_pool(new_pool()), &sizes);
        by_live_blocks("the same, as addresses", || addresses_from(new_pool()), &sizes);
        by_live_blocks(&format!("system, {name}"), || Vec::<u8>::with_capacity, &sizes);
    }
    // What the benchmark's own list of handles costs. The atomic stands for a lock, which waits for a miss.
    let counter = AtomicUsize::new(0);
    let handle = |size| [counter.fetch_add(size, SeqCst); size_of::<tenure::Buffer>() / size_of::<usize>()];
    by_live_blocks("no allocator", || handle, &(1..2));
}
