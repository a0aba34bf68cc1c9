//! Figures over time, in a bounded space.

/// When there are this many samples, about half of them stay.
const MOST_SAMPLES: usize = 1024;

/// Adds a sample, which is no earlier than the last. `point` gives one's time and height. The highest always stays.
pub fn push<T: Copy>(samples: &mut Vec<T>, sample: T, point: impl Fn(&T) -> (u64, u64)) {
    if samples.len() >= MOST_SAMPLES {
        // Buckets of equal time, so that the old samples do not thin out faster than the new.
        let width = point(&sample).0 / (MOST_SAMPLES as u64 / 2) + 1;
        let buckets = samples.chunk_by(|a, b| point(a).0 / width == point(b).0 / width);
        *samples = buckets.filter_map(|it| it.iter().copied().max_by_key(|it| point(it).1)).collect();
    }
    samples.push(sample);
}
