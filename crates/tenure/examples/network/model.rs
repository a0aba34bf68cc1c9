//! A small image classifier, with a skip connection and a concatenation that copies nothing.

use tenure::plan::{Layout, Lifetimes, Role, Tensor};
use tenure::{Arena, HostBuffer, Pool, Result};

use super::kernels;

pub const SIDE: usize = 16;
pub const CLASSES: usize = 10;
const PLANE_BYTES: u64 = (SIDE * SIDE * size_of::<f32>()) as u64;

enum Operator {
    Convolve { kernel: usize, weights: HostBuffer<f32>, input: Tensor, patches: Tensor, output: Tensor },
    Add { inputs: [Tensor; 2], output: Tensor },
    Pool { input: Tensor, output: Tensor },
}

struct Builder<'a> {
    pool: &'a Pool,
    lifetimes: Lifetimes,
    operators: Vec<Operator>,
}

impl Builder<'_> {
    fn image(&mut self, channels: u64) -> Tensor {
        self.lifetimes.start(channels * PLANE_BYTES)
    }

    fn convolve(&mut self, input: Tensor, kernel: usize, output: Tensor) -> Result<()> {
        let taps = input.bytes() / PLANE_BYTES * (kernel * kernel) as u64;
        let count = (output.bytes() / PLANE_BYTES * taps) as usize;
        let weights = HostBuffer::from_fn(self.pool, count, kernels::pattern(self.operators.len()))?;
        let patches = self.lifetimes.start_as(Role::Scratch, taps * PLANE_BYTES);
        self.operators.push(Operator::Convolve { kernel, weights, input, patches, output });
        self.finish([patches])
    }

    fn finish<const N: usize>(&mut self, tensors: [Tensor; N]) -> Result<()> {
        Ok(tensors.into_iter().try_for_each(|tensor| self.lifetimes.finish(tensor))?)
    }
}

pub struct Model {
    pub layout: Layout,
    operators: Vec<Operator>,
    image: Tensor,
    scores: Tensor,
}

impl Model {
    /// Walks the graph once to load the weights and record lifetimes, and plans those.
    pub fn new(pool: &Pool) -> Result<Self> {
        let mut graph = Builder { pool, lifetimes: Lifetimes::new(), operators: Vec::new() };
        let image = graph.image(3);
        let stem = graph.image(8);
        graph.convolve(image, 3, stem)?;
        graph.finish([image])?;

        // The skip connection: `stem` outlives the two layers beside it.
        let inner = graph.image(8);
        graph.convolve(stem, 3, inner)?;
        let residual = graph.image(8);
        graph.convolve(inner, 3, residual)?;
        graph.finish([inner])?;
        let sum = graph.image(8);
        graph.operators.push(Operator::Add { inputs: [stem, residual], output: sum });
        graph.finish([stem, residual])?;

        // The concatenation: each branch writes its own channels of `joined`.
        let joined = graph.image(16);
        for (first_channel, channels, kernel) in [(0, 4, 1), (4, 12, 3)] {
            let branch =
                graph.lifetimes.start_inside(joined, first_channel * PLANE_BYTES, channels * PLANE_BYTES)?;
            graph.convolve(sum, kernel, branch)?;
            graph.finish([branch])?;
        }
        graph.finish([sum])?;

        let maps = graph.image(CLASSES as u64);
        graph.convolve(joined, 1, maps)?;
        graph.finish([joined])?;
        let scores = graph.lifetimes.start(4 * CLASSES as u64);
        graph.operators.push(Operator::Pool { input: maps, output: scores });
        graph.finish([maps, scores])?;

        Ok(Self { layout: graph.lifetimes.plan()?, operators: graph.operators, image, scores })
    }

    /// Scores one image. Nothing is allocated.
    pub fn run(&self, arena: &mut Arena, image: &[f32]) -> Result<[f32; CLASSES]> {
        arena.write(self.image)?.copy_from_slice(image);
        for operator in &self.operators {
            match *operator {
                Operator::Convolve { kernel, ref weights, input, patches, output } => {
                    let ([input], [patches, output]) = arena.operands([input], [patches, output])?;
                    kernels::convolve(SIDE, kernel, weights, input, patches, output);
                }
                Operator::Add { inputs, output } => {
                    let ([left, right], [output]) = arena.operands(inputs, [output])?;
                    kernels::add(left, right, output);
                }
                Operator::Pool { input, output } => {
                    let ([input], [output]) = arena.operands([input], [output])?;
                    kernels::pool(input, output);
                }
            }
        }
        let scores = arena.read(self.scores)?;
        Ok(std::array::from_fn(|class| scores[class]))
    }
}
