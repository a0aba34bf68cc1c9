//! The benchmark on tenure.

#[global_allocator]
static ALLOCATOR: tenure::GlobalPool = tenure::GlobalPool::new();

fn main() -> candle_core::Result<()> {
    tenure_bench_candle::run("tenure")
}
