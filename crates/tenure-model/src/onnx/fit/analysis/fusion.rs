//! The runs of steps of which ONNX Runtime makes one kernel.

use super::source::Source;
use crate::graph::TensorId;
use crate::splitting::Step;

/// Functions as exporters spell them out.
const LAYER_NORMS: [&str; 4] = [
    "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add",
    "ReduceMean Sub Cast Pow ReduceMean Add Sqrt Div Mul Add",
    "Pow ReduceMean Add Sqrt Div Mul",
    "Pow ReduceMean Add Sqrt Div Cast Mul",
];
const GELUS: [&str; 5] = [
    "Gelu",
    "Div Erf Add Mul Mul",
    "Mul Div Erf Add Mul",
    "Mul Pow Mul Add Mul Tanh Add Mul",
    "Pow Mul Add Mul Tanh Add Mul Mul",
];
const GATES: [&str; 3] = ["Sigmoid Mul", "Mul Sigmoid Mul", "HardSigmoid Mul"];

/// Marks each step that is fused with the one before it. Returns the first steps of the kernels that add
/// a bias and apply a GELU, since those have a buffer of their own.
pub fn mark(source: &Source, steps: &mut [Step]) -> Vec<usize> {
    let (mut at, mut biased) = (0, Vec::new());
    while at < steps.len() {
        let spells = |spellings: &[&str]| spellings.iter().find_map(|it| spelt(source, &steps[at..], it));
        let gelu = spells(&GELUS);
        let length = gelu.or(spells(&LAYER_NORMS)).or(spells(&GATES));
        if let Some(last) = at.checked_sub(1) {
            let (first, second) = (&steps[last], &steps[at]);
            let is_bias = kind(source, first) == "Add" && !first.fused && active(source, first).count() == 1;
            let feeds = active(source, second).eq(first.outputs.iter().copied());
            let has_bias = gelu.is_some() && is_bias && feeds;
            biased.extend(has_bias.then_some(last));
            steps[at].fused = has_bias || length.is_none() && fuses(source, first, second);
        }
        let end = at + length.unwrap_or(1);
        steps[at + 1..end].iter_mut().for_each(|step| step.fused = true);
        at = end;
    }
    biased
}

fn kind<'a>(source: &Source<'a>, step: &Step) -> &'a str {
    source.proto(step.operator).kind
}

fn active(source: &Source, step: &Step) -> impl Iterator<Item = TensorId> {
    step.inputs.iter().flatten().copied().filter(|&input| source.facts.tensors[input].is_active)
}

/// How many of the first steps spell a function of one tensor.
fn spelt(source: &Source, steps: &[Step], spelling: &str) -> Option<usize> {
    let steps = steps.get(..spelling.split(' ').count())?;
    steps.iter().map(|step| kind(source, step)).eq(spelling.split(' ')).then_some(())?;
    let argument = active(source, &steps[0]).next()?;
    let inner: Vec<_> = steps[..steps.len() - 1].iter().flat_map(|step| &step.outputs).collect();
    let mut reads = steps.iter().flat_map(|step| active(source, step));
    let stays_inside = |tensor: &&TensorId| {
        source.readers[**tensor].iter().all(|&reader| steps.iter().any(|step| Some(step.operator) == reader))
    };
    (reads.all(|it| it == argument || inner.contains(&&it)) && inner.iter().all(stays_inside))
        .then_some(steps.len())
}

fn fuses(source: &Source, first: &Step, second: &Step) -> bool {
    let &[link] = &first.outputs[..] else { return false };
    let is_alone = active(source, second).all(|input| input == link);
    let follows = second.inputs.contains(&Some(link)) && source.readers[link] == [Some(second.operator)];
    // A group of quantised operators is a kernel already.
    let is_grouped = second.inputs != source.inputs(second.operator);
    follows
        && !is_grouped
        && match (kind(source, first), kind(source, second)) {
            ("DequantizeLinear", _) | (_, "QuantizeLinear") | ("Conv", "Add") | ("Pad", "Conv") => true,
            (
                "Conv" | "Gemm" | "Add" | "BatchNormalization",
                "Relu" | "LeakyRelu" | "Clip" | "HardSigmoid" | "HardSwish" | "Sigmoid" | "Tanh",
            ) => true,
            ("Conv", "BatchNormalization") => true,
            ("MatMul", "Add") => is_alone && (source.is_static(link) || source.shape(link).len() == 2),
            ("MatMul", "Mul" | "Div") | ("Conv", "Mul") => is_alone,
            _ => false,
        }
}
