//! The benchmark on the system allocator.

fn main() -> candle_core::Result<()> {
    tenure_bench_candle::run("system")
}
