//! Embeds batches of changing length with `sentence-transformers/all-MiniLM-L6-v2`.

mod model;

use std::time::Instant;

use candle_core::{DType, Device, Error, Result, Tensor};
use candle_nn::VarBuilder;

const BATCH: usize = 4;
const COLD_STEPS: usize = 2;
const STEPS: usize = 12;

/// Prints the allocator's name, seconds for the warm steps, peak RSS in MiB, and a checksum.
pub fn run(allocator: &str) -> Result<()> {
    let path = std::env::args().nth(1).ok_or(Error::Msg("give the path of model.safetensors".into()))?;
    // SAFETY: nothing changes the file while the benchmark runs.
    let model = model::Encoder::load(unsafe {
        VarBuilder::from_mmaped_safetensors(&[path], DType::F32, &Device::Cpu)
    }?)?;
    // Loading maps the file, which would otherwise set the peak.
    std::fs::write("/proc/self/clear_refs", "5")?;
    let (mut start, mut checksum) = (Instant::now(), 0.0);
    for step in 0..STEPS {
        if step == COLD_STEPS {
            start = Instant::now();
        }
        let length = 16 + step * 151 % 368;
        let tokens = (0..(BATCH * length) as u32).map(|index| 1000 + index * 7919 % 29_000);
        let tokens = Tensor::from_iter(tokens, &Device::Cpu)?.reshape((BATCH, length))?;
        checksum += model.forward(&tokens)?.abs()?.mean_all()?.to_scalar::<f32>()?;
    }
    let seconds = start.elapsed().as_secs_f64();
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    println!("{allocator:10}{seconds:6.2} s{:6} MiB   checksum {checksum}", peak.unwrap_or(0) / 1024);
    Ok(())
}
