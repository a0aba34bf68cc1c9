use tenure::{ByteSize, SpillStats, Stats};

use crate::hooks::framework::Usage;

/// A pool's figures for people, and a line for each hook.
pub fn summary<'a>(pool: &Stats, hooks: impl IntoIterator<Item = (&'a str, Usage)>) -> String {
    let [live, peak_live, reserved, peak_reserved] =
        [pool.live_bytes, pool.peak_live_bytes, pool.reserved_bytes, pool.peak_reserved_bytes]
            .map(|bytes| ByteSize(bytes as u64));
    let hooks: String = hooks.into_iter().map(|(name, usage)| format!("\n  {name}: {usage}")).collect();
    format!(
        "peak live {peak_live}, peak reserved {peak_reserved}; now {live} live, {reserved} reserved{hooks}"
    )
}

/// The same for `--ram`.
pub fn spilling(stats: &SpillStats) -> String {
    let [size, peak, whole] =
        [stats.size_bytes, stats.peak_bytes, stats.peak_whole_bytes].map(|it| ByteSize(it as u64));
    let (written, read, waited) =
        (ByteSize(stats.written_bytes), ByteSize(stats.read_bytes), stats.waited.as_secs_f64());
    format!(
        "--ram {size}: the job's peak was {peak} of {whole}; wrote {written}, read {read}, waited {waited:.2} s ({})",
        stats.folder.display()
    )
}
