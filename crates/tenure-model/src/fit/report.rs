//! What fitting tells its caller.

use serde::Serialize;

use crate::graph::{Graph, Storage, TensorId};
use crate::splitting::{Division, Entry, Network, Rewriter, Split};
use crate::{Format, Ram};

const LARGEST_NAMED: usize = 4;

/// The figures of a [`Fitted`](crate::Fitted) model.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FitReport {
    /// The file's format.
    pub format: Format,
    /// For TFLite, the whole arena. For ONNX, the activations that ONNX Runtime is predicted to hold
    /// at once, with the outputs and without the inputs. It is a lower bound if there are
    /// [`unpriced`](Self::unpriced) operators.
    pub ram_bytes: u64,
    /// The same, for the model as it was, but with any float16 and sparse TFLite weights made plain.
    pub original_ram_bytes: u64,
    /// False if the result is the original file.
    pub changed: bool,
    /// In convolutions and matrix products, for one run.
    pub multiplications: u64,
    /// The same, for the model as it was.
    pub original_multiplications: u64,
    /// An estimate of the time for one run, as a multiple of the original's.
    pub time_ratio: f64,
    /// The size of the result, without external weights.
    pub file_bytes: u64,
    /// The same, for the model as it was.
    pub original_file_bytes: u64,
    /// The parts that now run in pieces, in order.
    pub splits: Vec<SplitReport>,
    /// The memory at each of the original's operators.
    pub operators: Vec<OperatorLoad>,
    /// For TFLite, the parts of `ram_bytes` and the kernels to register.
    pub arena: Option<Ram>,
    /// What the result rests on, or where it may not hold.
    pub warnings: Vec<String>,
}

impl FitReport {
    /// As [`Ram::unpriced`]. With any, the model is not known to fit.
    pub fn unpriced(&self) -> &[String] {
        self.arena.as_ref().map_or(&[], |arena| &arena.unpriced)
    }
}

/// Operators that run in pieces together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SplitReport {
    /// The first one's kind, and its name or position.
    pub first: String,
    /// Likewise the last one's.
    pub last: String,
    /// How many there are.
    pub operators: usize,
    /// The shape of the last one's output.
    pub shape: Vec<u64>,
    /// The axes of that shape that are cut.
    pub axes: Vec<usize>,
    /// How many pieces there are along each.
    pub pieces: Vec<u64>,
    /// The most bytes of tensors that are live at once.
    pub peak_bytes: u64,
    /// The same, before the split.
    pub original_peak_bytes: u64,
    /// The parts of one piece that run in smaller pieces. Their figures leave out the whole tensors.
    pub splits: Vec<SplitReport>,
}

/// The bytes of tensors that are live while one operator runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OperatorLoad {
    /// Its kind, and its name or position.
    pub operator: String,
    /// If it is split, the most of any operator that is split with it.
    pub bytes: u64,
    /// In the model as it was.
    pub original_bytes: u64,
}

/// A size that a model can be fitted in, and what that costs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Tradeoff {
    /// As in [`FitReport`].
    pub ram_bytes: u64,
    /// As [`Ram::unpriced`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unpriced: Vec<String>,
    /// As in [`FitReport`].
    pub multiplications: u64,
    /// As in [`FitReport`].
    pub time_ratio: f64,
    /// How many parts run in pieces.
    pub splits: usize,
}

impl Tradeoff {
    pub(super) fn new(rewriter: &dyn Rewriter, division: &Division, ram_bytes: u64) -> Self {
        let network = rewriter.network();
        let multiplications = network.steps.iter().map(|step| step.multiplications).sum::<f64>();
        Self {
            ram_bytes,
            unpriced: rewriter.unpriced().into(),
            multiplications: (multiplications + division.cost.multiplications).round() as u64,
            time_ratio: 1.0 + division.cost.time / network.time().max(1.0),
            splits: division.stage_count(),
        }
    }
}

fn label(graph: &Graph, network: &Network, step: usize) -> String {
    graph.subgraphs[0].operators[network.steps[step].operator].label()
}

pub(super) fn operator_loads(rewriter: &dyn Rewriter, division: &Division) -> Vec<OperatorLoad> {
    let (graph, network) = (rewriter.graph(), rewriter.network());
    let loads = division.loads(network).into_iter().zip(Division::default().loads(network)).enumerate();
    loads
        .map(|(step, (bytes, original_bytes))| OperatorLoad {
            operator: label(graph, network, step),
            bytes,
            original_bytes,
        })
        .collect()
}

pub(super) fn splits(graph: &Graph, network: &Network, entries: &[Entry]) -> Vec<SplitReport> {
    let loads = Division::default().loads(network);
    let describe = |Split { stage, cuts, peak, inner }: &Split| {
        let steps: Vec<_> = stage.body.rules(network, 0).map(|(step, _)| step).collect();
        let output = &stage.body.pieces[stage.body.pieces.len() - 1];
        SplitReport {
            first: label(graph, network, steps[0]),
            last: label(graph, network, steps[steps.len() - 1]),
            operators: steps.len(),
            shape: network.tensors[output.tensor].shape.iter().map(|&size| size as u64).collect(),
            axes: output.spans.iter().flatten().map(|span| span.axis).collect(),
            pieces: cuts.iter().map(|cut| cut.turns() as u64).collect(),
            peak_bytes: *peak,
            original_peak_bytes: loads[stage.range.clone()].iter().copied().max().unwrap_or(0),
            splits: inner.as_ref().map_or_else(Vec::new, |(turn, entries)| splits(graph, turn, entries)),
        }
    };
    entries.iter().filter_map(Entry::split).map(describe).collect()
}

/// Says which operator holds a division's peak, and with what.
pub(super) fn bottleneck(rewriter: &dyn Rewriter, division: &Division) -> Option<String> {
    let (graph, network) = (rewriter.graph(), rewriter.network());
    let (step, _) = division.loads(network).into_iter().enumerate().rev().max_by_key(|&(_, load)| load)?;
    let entries = division.entries(network);
    let (range, place) =
        match entries.iter().filter_map(Entry::split).find(|split| split.stage.range.contains(&step)) {
            Some(Split { stage, .. }) => {
                let [first, last] =
                    [stage.range.start, stage.range.end - 1].map(|step| label(graph, network, step));
                (stage.range.clone(), format!("{first} to {last}, which run in pieces"))
            }
            None if network.steps[step].rules.is_empty() => {
                (step..step + 1, label(graph, network, step) + ", which cannot be split")
            }
            None => (step..step + 1, label(graph, network, step)),
        };
    let mut whole = network.live_around(range);
    whole.retain(|&tensor| network.tensors[tensor].storage == Storage::Arena);
    whole.sort_by_key(|&tensor| std::cmp::Reverse(graph.bytes(tensor)));
    let describe = |&tensor: &TensorId| {
        let index = graph.tensors[tensor].index.map(|index| format!("#{index} ")).unwrap_or_default();
        format!("{index}{:?} ({} bytes)", graph.tensors[tensor].name, graph.bytes(tensor))
    };
    let mut names: Vec<_> = whole.iter().take(LARGEST_NAMED).map(describe).collect();
    names.extend((whole.len() > LARGEST_NAMED).then(|| format!("and {} more", whole.len() - LARGEST_NAMED)));
    Some(format!("The peak is at {place}. These must be whole there: {}", names.join(", ")))
}
