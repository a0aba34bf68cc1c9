//! Which weights ONNX Runtime copies into the forms of its kernels.
//!
//! Those forms are the quickest, but the heap keeps the pages of the stored ones too. The runtime gives the blocked
//! layout only to a convolution whose own graph has the weights, and packs only weights that are at most one
//! graph out. So a fitted model can choose.

use super::source::Source;
use super::steps::Kernels;
use crate::graph::{Dim, TensorId, product};
use crate::onnx::operators::{Kernel, Layouts};
use crate::splitting::{Network, Step};

/// Weights are heavy if the activations around them are at most this many times as large.
const HEAVY: u64 = 4;
/// The share of time that a convolution of several taps loses without the blocked layout.
const UNBLOCKED_TIME: f64 = 0.25;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Copies {
    #[default]
    All,
    /// Not those of products of matrices, nor the heavy ones of convolutions that are such products.
    Fewer,
    /// Nor any other convolution's heavy ones.
    Fewest,
}

impl Copies {
    pub const EACH: [Self; 3] = [Self::All, Self::Fewer, Self::Fewest];

    /// Whether a step's own graph is to have its weights.
    pub fn are_local(self, source: &Source, step: &Step, kernel: &Kernel) -> bool {
        let Some(weights) = weights(step).filter(|&it| source.facts.tensors[it].is_constant) else {
            return false;
        };
        let proto = source.proto(step.operator);
        if source.element(weights).is_integer() {
            // These have no quick kernel for weights as they are stored.
            return self == Self::All || kernel.layouts != Layouts::Plain || proto.kind == "MatMulNBits";
        }
        let activations = step.operands().filter(|&it| source.facts.tensors[it].is_active);
        let is_heavy = || {
            HEAVY * source.graph.bytes(weights) >= activations.map(|it| source.graph.bytes(it)).sum()
                && source.shape(weights).get(1) == step.inputs[0].and_then(|it| source.shape(it).get(1))
                && !absorbs_its_reader(source, step)
        };
        kernel.layouts != Layouts::Plain
            && match self {
                Self::All => true,
                Self::Fewer => taps(source, weights) > 1 || !is_heavy(),
                Self::Fewest => !is_heavy(),
            }
    }

    /// The time that it adds.
    pub fn time(self, source: &Source, network: &Network, kernels: &Kernels) -> f64 {
        let time = |step: &Step| {
            let (kernel, weights) = (&kernels[&step.operator], weights(step)?);
            if self.are_local(source, step, kernel) {
                return None;
            } else if kernel.packed.is_some() {
                return Some(source.graph.bytes(weights) as f64 * network.prices.reread);
            }
            let copied: u64 = step.operands().map(|tensor| network.charge(tensor)).sum();
            let slower = if taps(source, weights) == 1 { 0.0 } else { step.multiplications * UNBLOCKED_TIME };
            Self::All.are_local(source, step, kernel).then_some(copied as f64 * network.prices.copy + slower)
        };
        network.steps.iter().filter(|_| self != Self::All).filter_map(time).sum()
    }
}

fn weights(step: &Step) -> Option<TensorId> {
    *step.inputs.get(step.packed?)?
}

fn taps(source: &Source, weights: TensorId) -> Dim {
    product(source.shape(weights).get(2..).unwrap_or_default())
}

/// Whether the runtime folds the next operator into new weights, which then lie in the step's own graph.
pub fn absorbs_its_reader(source: &Source, step: &Step) -> bool {
    let Some(&[Some(reader)]) = step.outputs.first().map(|&it| &source.readers[it][..]) else { return false };
    let reader = &source.operators()[reader];
    matches!(&*reader.kind, "BatchNormalization" | "Mul")
        && reader.reads.iter().skip(1).all(|&it| source.facts.tensors[it].is_constant)
}
