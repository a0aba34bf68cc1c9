//! The example network.

use std::thread;

use tenure::Arenas;
use tenure::plan::Role;

use crate::counting::allocations;
use crate::model::{CLASSES, Model, SIDE};
use crate::{host, kernels};

/// The same network, with a new vector for every tensor and a concatenation that copies.
fn with_separate_buffers(image: &[f32]) -> Vec<f32> {
    let layer = |position: usize, input: &[f32], kernel: usize, channels: usize| {
        let mut patches = vec![0.0; input.len() * kernel * kernel];
        let weights: Vec<_> =
            (0..channels * patches.len() / (SIDE * SIDE)).map(kernels::pattern(position)).collect();
        let mut output = vec![0.0; channels * SIDE * SIDE];
        kernels::convolve(SIDE, kernel, &weights, input, &mut patches, &mut output);
        output
    };
    let stem = layer(0, image, 3, 8);
    let residual = layer(2, &layer(1, &stem, 3, 8), 3, 8);
    let sum: Vec<_> = stem.iter().zip(residual).map(|(left, right)| left + right).collect();
    let joined = [layer(4, &sum, 1, 4), layer(5, &sum, 3, 12)].concat();
    let mut scores = vec![0.0; CLASSES];
    kernels::pool(&layer(6, &joined, 1, CLASSES), &mut scores);
    scores
}

#[test]
fn two_threads_get_the_same_outputs_as_with_separate_buffers_and_never_allocate() {
    let pool = host();
    let model = Model::new(&pool).unwrap();
    let totals = model.layout.totals(Role::Activation);
    assert!(2 * totals.planned_bytes < totals.total_bytes);
    let arenas = Arenas::new([&model.layout]);
    arenas.populate(&pool, 2).unwrap();

    let check = |seed: usize| {
        let image: [_; 3 * SIDE * SIDE] = std::array::from_fn(kernels::pattern(seed));
        let (scores, planned) = allocations(|| model.run(&mut arenas.acquire().unwrap(), &image).unwrap());
        let (expected, separate) = allocations(|| with_separate_buffers(&image));
        assert_eq!(scores[..], expected);
        assert!(scores.iter().any(|&score| score > 0.0));
        assert!(planned == 0 && separate > 0, "{planned} and {separate} allocations");
    };
    let before = pool.stats().allocations;
    thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(check));
        (20..40).for_each(check);
    });
    assert_eq!(pool.stats().allocations, before);
}
