//! Operators on square images, stored one channel after another.

/// A convolution followed by ReLU. `patches` is scratch: one row for each weight of a filter.
pub fn convolve(
    side: usize,
    kernel: usize,
    weights: &[f32],
    input: &[f32],
    patches: &mut [f32],
    output: &mut [f32],
) {
    let pixels = side * side;
    for (row, patch) in patches.chunks_mut(pixels).enumerate() {
        let (channel, dy, dx) = (row / (kernel * kernel), row / kernel % kernel, row % kernel);
        let shifted = |at: usize, by: usize| (at + by).checked_sub(kernel / 2).filter(|&at| at < side);
        for (pixel, value) in patch.iter_mut().enumerate() {
            let source = shifted(pixel / side, dy).zip(shifted(pixel % side, dx));
            *value = source.map_or(0.0, |(y, x)| input[channel * pixels + y * side + x]);
        }
    }
    for (filter, plane) in weights.chunks(patches.len() / pixels).zip(output.chunks_mut(pixels)) {
        plane.fill(0.0);
        for (weight, patch) in filter.iter().zip(patches.chunks(pixels)) {
            plane.iter_mut().zip(patch).for_each(|(sum, value)| *sum += weight * value);
        }
        plane.iter_mut().for_each(|sum| *sum = sum.max(0.0));
    }
}

pub fn add(left: &[f32], right: &[f32], output: &mut [f32]) {
    for ((sum, left), right) in output.iter_mut().zip(left).zip(right) {
        *sum = left + right;
    }
}

/// Each channel's mean.
pub fn pool(input: &[f32], output: &mut [f32]) {
    for (plane, mean) in input.chunks(input.len() / output.len()).zip(output) {
        *mean = plane.iter().sum::<f32>() / plane.len() as f32;
    }
}

/// Values between -0.3 and 0.3 that stand in for trained weights, or for a photograph.
pub fn pattern(seed: usize) -> impl Fn(usize) -> f32 {
    move |index| (0.37 * (index * (seed + 2) + seed) as f32).sin() * 0.3
}
