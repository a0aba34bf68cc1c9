//! Estimates of memory and time, quick enough to compare every stage at every size of piece.

use std::collections::HashMap;

use super::body::{Action, Operand, Piece};
use super::cut::Cut;
use super::network::{Network, Step, Style};
use super::stage::Stage;
use crate::graph::{TensorId, product};

/// The share of time that an operator loses when its weights are not packed.
const UNPACKED_TIME: f64 = 0.25;
/// Pieces along the last axis are joined an element at a time, which takes as long as this many copies.
const ELEMENT_COPIES: f64 = 5.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The most bytes of tensors and scratch at once.
    pub peak: u64,
    /// The part of that which one turn takes.
    pub turn_bytes: u64,
    /// What is added to the runtime's records, to the time, and to the multiplications.
    pub records: u64,
    pub time: f64,
    pub multiplications: f64,
}

/// The memory of a network that runs whole.
pub struct Usage {
    /// By tensor: the last step that needs it, which for an output is past the end.
    pub last_reads: Vec<usize>,
    /// By step: the bytes that are live as it begins, and while it runs.
    pub crossing: Vec<u64>,
    pub loads: Vec<u64>,
}

impl Usage {
    pub fn of(network: &Network) -> Self {
        let (mut last_reads, mut is_given) =
            (vec![0; network.tensors.len()], vec![None; network.tensors.len()]);
        for (index, step) in network.steps.iter().enumerate() {
            for (&tensor, is_read) in (step.inputs.iter().flatten().map(|it| (it, true)))
                .chain(step.outputs.iter().map(|it| (it, false)))
            {
                last_reads[tensor] = index;
                is_given[tensor].get_or_insert(is_read);
            }
        }
        for &output in &network.outputs {
            last_reads[output] = network.steps.len();
            is_given[output].get_or_insert(true);
        }
        let given = (0..is_given.len()).filter(|&tensor| is_given[tensor] == Some(true));
        let mut live = given.map(|tensor| network.charge(tensor)).sum();
        let (mut crossing, mut loads) = (vec![live], Vec::new());
        for (index, step) in network.steps.iter().enumerate() {
            loads.push(run(network, step, &mut live, |tensor| last_reads[tensor] == index));
            crossing.push(live);
        }
        Self { last_reads, crossing, loads }
    }
}

/// Returns the bytes that are live while a step runs, and leaves in `live` those after it.
fn run(network: &Network, step: &Step, live: &mut u64, ends: impl Fn(TensorId) -> bool) -> u64 {
    let mut ended: Vec<_> = step.inputs.iter().flatten().copied().filter(|&input| ends(input)).collect();
    let made: u64 = step.outputs.iter().map(|&output| network.charge(output)).sum();
    let overwrites = step.in_place && ended.iter().any(|&input| network.charge(input) == made);
    let load = *live + if overwrites { 0 } else { made } + step.scratch + step.fixed_scratch;
    ended.extend(step.outputs.iter().filter(|&&output| ends(output)));
    ended.sort_unstable();
    ended.dedup();
    *live = (*live + made).saturating_sub(ended.iter().map(|&tensor| network.charge(tensor)).sum());
    load
}

/// The part of a stage's cost that does not depend on the size of its pieces.
pub struct Estimator<'a> {
    network: &'a Network,
    stage: &'a Stage,
    /// The peak outside the loop, and what is live during it besides the pieces.
    outside: u64,
    held: u64,
    /// By piece: the last action that needs it.
    last_reads: Vec<usize>,
    /// By piece: the bytes of its tensor.
    whole_bytes: Vec<f64>,
    /// The bytes of the operands that each turn reads whole.
    reread_bytes: f64,
}

impl<'a> Estimator<'a> {
    pub fn new(network: &'a Network, usage: &Usage, stage: &'a Stage) -> Self {
        let (whole, steps) =
            (stage.as_step(), |list: &'a [usize]| list.iter().map(|&step| &network.steps[step]));
        let order: Vec<_> = steps(&stage.before).chain([&whole]).chain(steps(&stage.after)).collect();
        let mut ends = HashMap::new();
        for (at, step) in order.iter().enumerate() {
            let operands = step.operands();
            ends.extend(
                operands
                    .filter(|&tensor| usage.last_reads[tensor] < stage.range.end)
                    .map(|tensor| (tensor, at)),
            );
        }
        let (mut live, mut outside, mut held) = (usage.crossing[stage.range.start], 0, 0);
        for (at, step) in order.iter().enumerate() {
            let mut load = run(network, step, &mut live, |tensor| ends.get(&tensor) == Some(&at));
            if at == stage.before.len() {
                held = load;
                load = live + joined_by_copy(network, stage).max().unwrap_or(0);
            }
            outside = outside.max(load);
        }
        let mut last_reads = vec![0; stage.body.pieces.len()];
        for (at, action) in stage.body.actions.iter().enumerate() {
            let made = if let Action::Run { outputs, .. } = action { &outputs[..] } else { &[] };
            for operand in action.reads().chain(made.iter().copied().map(Operand::Piece)) {
                if let Operand::Piece(piece) = operand {
                    last_reads[piece] = at;
                }
            }
        }
        let bytes = |tensor: TensorId| network.tensors[tensor].bytes() as f64;
        let whole_bytes = stage.body.pieces.iter().map(|piece| bytes(piece.tensor)).collect();
        let runs = stage.body.actions.iter().filter(|action| matches!(action, Action::Run { .. }));
        let reread_bytes = runs.flat_map(Action::reads).filter_map(Operand::whole).map(bytes).sum();
        Self { network, stage, outside, held, last_reads, whole_bytes, reread_bytes }
    }

    /// By piece, [`Cut::shares`] along one cut.
    pub fn shares(&self, index: usize, cut: Cut) -> Vec<(f64, f64)> {
        let of = |piece: &Piece| match piece.spans[index] {
            Some(span) => cut.shares(span, self.network.size(piece.tensor, span.axis)),
            None => (1.0, cut.turns() as f64),
        };
        self.stage.body.pieces.iter().map(of).collect()
    }

    /// `shares` is by piece, and is the product over the cuts.
    pub fn cost(&self, cuts: &[Cut], shares: &[(f64, f64)]) -> Cost {
        let (Network { steps, prices, style, .. }, body) = (self.network, &self.stage.body);
        let turns = cuts.iter().map(|cut| cut.turns() as f64).product::<f64>();
        let whole = |piece: usize| self.whole_bytes[piece];
        let bytes = |piece: usize| whole(piece) * shares[piece].0;
        let mut freed = vec![0.0; body.actions.len()];
        self.last_reads.iter().enumerate().for_each(|(piece, &at)| freed[at] += bytes(piece));
        let (mut cost, mut live, mut peak, mut slices) = (Cost::default(), 0.0, 0.0f64, 0);
        for (at, action) in body.actions.iter().enumerate() {
            match action {
                Action::Slice { to, .. } => {
                    live += bytes(*to);
                    peak = peak.max(live);
                    cost.time += whole(*to) * shares[*to].1 * prices.copy;
                    slices += 1;
                }
                Action::Keep(piece) => {
                    let has_halo = body.pieces[*piece].spans.iter().flatten().any(|span| span.halo != [0; 2]);
                    let copies = u64::from(has_halo) + u64::from(*style == Style::DynamicLoop);
                    peak = peak.max(live + whole(*piece) / turns * copies as f64);
                    cost.time += whole(*piece) * prices.copy * (copies + cuts.len() as u64) as f64;
                    let shape = &self.network.tensors[body.pieces[*piece].tensor].shape;
                    if *style == Style::DynamicLoop
                        && body.pieces[*piece].spans.iter().flatten().any(|it| it.axis + 1 == shape.len())
                    {
                        cost.time += whole(*piece) * prices.copy * ELEMENT_COPIES;
                    }
                    slices += 1 + u64::from(has_halo);
                }
                Action::Run { step, inputs, outputs, .. } => {
                    let (step, (largest, total)) = (&steps[*step], shares[outputs[0]]);
                    let made: f64 = outputs.iter().map(|&piece| bytes(piece)).sum();
                    let ends = |piece: usize| self.last_reads[piece] == at && bytes(piece) == made;
                    let overwrites =
                        || action.reads().any(|it| matches!(it, Operand::Piece(piece) if ends(piece)));
                    let extra = if step.in_place && overwrites() { 0.0 } else { made };
                    peak = peak.max(live + extra + step.scratch as f64 * largest + step.fixed_scratch as f64);
                    live += made;
                    cost.time += step.time * (total - 1.0);
                    if step.packed.is_some_and(|at| matches!(inputs[at], Some(Operand::Piece(_)))) {
                        cost.time += step.time * UNPACKED_TIME;
                    }
                    cost.multiplications += step.multiplications * (total - 1.0);
                    if *style == Style::Unrolled {
                        cost.records += step.records * (turns as u64 - 1);
                    }
                }
            }
            live -= freed[at];
        }
        cost.time += self.reread_bytes * prices.reread * (turns - 1.0);
        cost.time += prices.call * turns * (body.actions.len() as u64 + slices) as f64;
        cost.records += match style {
            Style::Unrolled => slices * prices.slice_records * turns as u64,
            _ => slices * prices.slice_records + prices.loop_records,
        };
        Cost { peak: self.peak(peak as u64), turn_bytes: peak as u64, ..cost }
    }

    /// The stage's peak, given that of one turn.
    pub fn peak(&self, turn_bytes: u64) -> u64 {
        match self.network.style {
            // The runtime sets aside the room for a graph's whole tensors before it runs any loop.
            Style::DynamicLoop => self.outside.max(self.held) + turn_bytes,
            _ => self.outside.max(self.held + turn_bytes),
        }
    }
}

/// The sizes of the results that exist twice for a moment: as pieces, and whole.
fn joined_by_copy(network: &Network, stage: &Stage) -> impl Iterator<Item = u64> {
    let is_copied = |piece: &&Piece| match network.style {
        Style::FixedLoop => false,
        Style::Unrolled => {
            let shape = &network.tensors[piece.tensor].shape;
            piece.spans.iter().flatten().any(|span| product(&shape[..span.axis]) > 1)
        }
        Style::DynamicLoop => {
            network.outputs.contains(&piece.tensor)
                || piece.result_span(0).axis + 1 == network.tensors[piece.tensor].shape.len()
        }
    };
    stage.body.results().filter(is_copied).map(|piece| network.charge(piece.tensor))
}
