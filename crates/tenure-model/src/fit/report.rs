//! What fitting tells its caller.

use serde::Serialize;

use crate::content::Content;
use crate::splitting::{Division, Entry, Network, Split};
use crate::{Format, Model, Ram, Session};

/// About how many sizes are offered.
const TRADEOFFS: usize = 12;

/// A form of a model, and how it is divided.
#[derive(Clone, Copy)]
pub(super) struct Divided<'a> {
    pub network: &'a Network,
    pub division: &'a Division,
    /// Of one run, in multiplications.
    pub time: f64,
}

/// The figures of a [`Fitted`](crate::Fitted) model.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FitReport {
    /// The file's format.
    pub format: Format,
    /// For TFLite, the whole arena. For ONNX, the whole [`session`](Self::session).
    /// It is a lower bound if there are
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
    /// The same as measured, if both models were run.
    pub measured_time_ratio: Option<f64>,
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
    /// For ONNX, the parts of `ram_bytes`.
    pub session: Option<Session>,
    /// The same, for the model as it was.
    pub original_session: Option<Session>,
    /// Whether both models were run, and gave the same outputs.
    pub outputs_compared: bool,
    /// False if an ONNX result has operators that OpenVINO does not load.
    pub portable: bool,
    /// What the result rests on, or where it may not hold.
    pub warnings: Vec<String>,
}

impl FitReport {
    /// Each pair is of the original and the result.
    pub(super) fn new(
        model: &Model,
        content: &Content,
        [original, result]: [&Divided; 2],
        bytes: [u64; 2],
    ) -> Self {
        let [before, after] = [original, result].map(|divided| Tradeoff::new(original, divided, 0));
        let Divided { network, division, .. } = *result;
        Self {
            format: model.format(),
            ram_bytes: bytes[1],
            original_ram_bytes: bytes[0],
            changed: false,
            multiplications: after.multiplications,
            original_multiplications: before.multiplications,
            time_ratio: after.time_ratio,
            measured_time_ratio: None,
            file_bytes: content.len(),
            original_file_bytes: model.bytes.len() as u64,
            splits: splits(network, &division.entries(network)),
            operators: operator_loads(result),
            arena: None,
            session: None,
            original_session: None,
            outputs_compared: false,
            portable: true,
            warnings: original.network.warnings.clone(),
        }
    }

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
    /// As in [`FitReport`].
    pub portable: bool,
}

impl Tradeoff {
    pub(super) fn new(
        original: &Divided,
        &Divided { network, division, time, .. }: &Divided,
        ram_bytes: u64,
    ) -> Self {
        let multiplications = network.steps.iter().map(|step| step.multiplications).sum::<f64>();
        Self {
            ram_bytes,
            unpriced: Vec::new(),
            multiplications: (multiplications + division.cost.multiplications).round() as u64,
            time_ratio: 1.0 + (time - original.time) / original.time.max(1.0),
            splits: division.stage_count(),
            portable: true,
        }
    }
}

/// Of items that shrink, the first, the `last` few, and others at even ratios between them.
pub(super) fn spread<T>(items: Vec<T>, bytes: impl Fn(&T) -> u64, last: usize) -> Vec<T> {
    let (count, size) = (items.len(), |item: &T| bytes(item) as f64);
    let step = (size(&items[count - 1]) / size(&items[0])).powf(1.0 / TRADEOFFS as f64);
    let mut found = Vec::new();
    for (at, item) in items.into_iter().enumerate() {
        if found.last().is_none_or(|before| size(&item) <= size(before) * step) || at + last >= count {
            found.push(item);
        }
    }
    found
}

fn operator_loads(&Divided { network, division, .. }: &Divided) -> Vec<OperatorLoad> {
    let loads = division.loads(network).into_iter().zip(Division::default().loads(network)).enumerate();
    loads
        .map(|(step, (bytes, original_bytes))| OperatorLoad {
            operator: network.label(step),
            bytes,
            original_bytes,
        })
        .collect()
}

fn splits(network: &Network, entries: &[Entry]) -> Vec<SplitReport> {
    let loads = Division::default().loads(network);
    let describe = |Split { stage, cuts, peak, inner }: &Split| {
        let steps: Vec<_> = stage.body.rules(network, 0).map(|(step, _)| step).collect();
        let output = &stage.body.pieces[stage.body.pieces.len() - 1];
        SplitReport {
            first: network.label(steps[0]),
            last: network.label(steps[steps.len() - 1]),
            operators: steps.len(),
            shape: network.tensors[output.tensor].shape.iter().map(|&size| size as u64).collect(),
            axes: output.spans.iter().flatten().map(|span| span.axis).collect(),
            pieces: cuts.iter().map(|cut| cut.turns() as u64).collect(),
            peak_bytes: *peak,
            original_peak_bytes: loads[stage.range.clone()].iter().copied().max().unwrap_or(0),
            splits: inner.as_ref().map_or_else(Vec::new, |(turn, entries)| splits(turn, entries)),
        }
    };
    entries.iter().filter_map(Entry::split).map(describe).collect()
}
