//! What one turn does: the slices, operators and results that each format writes out.

use std::collections::HashMap;

use super::cut::{Cut, Span};
use super::network::{Network, Rule, Step, gcd};
use super::reach::Frame;
use crate::graph::{Dim, TensorId};

#[derive(Clone, Debug, Default)]
pub struct Body {
    pub pieces: Vec<Piece>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Piece {
    pub tensor: TensorId,
    /// By cut. `None` where it has all of the tensor.
    pub spans: Vec<Option<Span>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Whole(TensorId),
    /// An index into the body's pieces.
    Piece(usize),
}

#[derive(Clone, Debug)]
pub enum Action {
    Slice {
        from: Operand,
        to: usize,
    },
    /// `rules` is by cut, and indexes the step's.
    Run {
        step: usize,
        rules: Vec<usize>,
        inputs: Vec<Option<Operand>>,
        outputs: Vec<usize>,
    },
    /// The piece, without its halo, becomes part of the whole tensor.
    Keep(usize),
}

/// A step of the loop, by its index, with its frame for each cut.
pub type Member<'a> = (usize, &'a [Frame]);

impl Body {
    /// `is_kept` says which tensors are needed whole after the loop. `None` if the steps' strides have
    /// no reasonable common multiple.
    pub fn new(network: &Network, members: &[Member], is_kept: impl Fn(TensorId) -> bool) -> Option<Self> {
        let cuts = (0..members[0].1.len()).map(|cut| Geometry::new(network, members, cut, &is_kept));
        let cuts = cuts.collect::<Option<Vec<_>>>()?;
        let (mut body, mut known, mut made) = (Self::default(), HashMap::new(), HashMap::new());
        for (member, &(index, frames)) in members.iter().enumerate() {
            let step = &network.steps[index];
            let operand = |(position, input): (usize, &Option<TensorId>)| {
                let spans = cuts.iter().map(|cut| cut.input(member, position)).collect();
                let piece = Piece { tensor: (*input)?, spans };
                if piece.spans.iter().all(Option::is_none) {
                    return Some(Operand::Whole(piece.tensor));
                }
                Some(Operand::Piece(*known.entry(piece).or_insert_with_key(|piece: &Piece| {
                    let from =
                        made.get(&piece.tensor).copied().map_or(Operand::Whole(piece.tensor), Operand::Piece);
                    body.actions.push(Action::Slice { from, to: body.pieces.len() });
                    body.pieces.push(piece.clone());
                    body.pieces.len() - 1
                })))
            };
            let inputs = step.inputs.iter().enumerate().map(operand).collect();
            let outputs: Vec<_> = (body.pieces.len()..).take(step.outputs.len()).collect();
            for (&tensor, &output) in step.outputs.iter().zip(&outputs) {
                let piece =
                    Piece { tensor, spans: cuts.iter().map(|cut| Some(cut.output(member))).collect() };
                made.insert(tensor, output);
                known.insert(piece.clone(), output);
                body.pieces.push(piece);
            }
            let kept: Vec<_> =
                outputs.iter().copied().filter(|&piece| is_kept(body.pieces[piece].tensor)).collect();
            let rules = frames.iter().map(|frame| frame.rule).collect();
            body.actions.push(Action::Run { step: index, rules, inputs, outputs });
            body.actions.extend(kept.into_iter().map(Action::Keep));
        }
        Some(body)
    }

    /// The pieces that are kept.
    pub fn results(&self) -> impl Iterator<Item = &Piece> {
        self.actions.iter().filter_map(|action| match *action {
            Action::Keep(piece) => Some(&self.pieces[piece]),
            _ => None,
        })
    }

    /// Each step with its rule for a cut.
    pub fn rules<'a>(&'a self, network: &'a Network, cut: usize) -> impl Iterator<Item = (usize, &'a Rule)> {
        self.actions.iter().filter_map(move |action| match action {
            Action::Run { step, rules, .. } => Some((*step, &network.steps[*step].rules[rules[cut]])),
            _ => None,
        })
    }

    /// Whether no piece has a halo along a cut, and no tensor has rows beyond its whole units.
    pub fn is_proportional(&self, network: &Network, cut: usize) -> bool {
        self.rules(network, cut).all(|(_, rule)| rule.window.is_proportional)
    }

    /// Whether some tensor's rows for each unit change with the inputs' sizes.
    pub fn is_elastic(&self, network: &Network, cut: usize) -> bool {
        self.rules(network, cut).any(|(_, rule)| rule.window.is_elastic)
    }

    /// What bounds the units of a cut, so that no piece is too short. Each of these tensors, with
    /// so many rows added, must have its span's rate for every unit.
    pub fn limits(&self, network: &Network, cut: usize) -> Vec<(TensorId, Span, Dim)> {
        let limit = |piece: &Piece, least_rows: Dim| {
            let span = piece.spans[cut]?;
            Some((piece.tensor, span, span.halo[0].min(span.halo[1]) - (least_rows - span.rate).max(0)))
        };
        let kept = self.results().filter_map(|piece| Some((piece.tensor, piece.spans[cut]?, 0)));
        let read = self.actions.iter().filter_map(|action| {
            let Action::Run { step, rules, inputs, .. } = action else { return None };
            let Operand::Piece(first) = (*inputs.first()?)? else { return None };
            limit(&self.pieces[first], network.steps[*step].rules[rules[cut]].window.least_rows)
        });
        kept.chain(read).chain(self.pieces.iter().filter_map(|piece| limit(piece, 1))).collect()
    }
}

impl Piece {
    pub fn without_halo(&self) -> Self {
        Self {
            tensor: self.tensor,
            spans: self.spans.iter().map(|&span| Some(Span { halo: [0; 2], ..span? })).collect(),
        }
    }

    /// Its shape in the first turn of these cuts, which may be fewer than it has.
    pub fn shape(&self, network: &Network, cuts: &[Cut]) -> Vec<Dim> {
        let mut shape = network.tensors[self.tensor].shape.clone();
        for (span, cut) in self.spans.iter().zip(cuts).filter_map(|(&span, cut)| Some((span?, cut))) {
            let rows = cut.rows(span, shape[span.axis], 0);
            shape[span.axis] = rows.end - rows.start;
        }
        shape
    }

    /// What a step makes follows every cut.
    pub fn result_span(&self, cut: usize) -> Span {
        self.spans[cut].expect("it is a result")
    }
}

impl Operand {
    pub fn whole(self) -> Option<TensorId> {
        if let Self::Whole(tensor) = self { Some(tensor) } else { None }
    }
}

impl Action {
    pub fn reads(&self) -> impl Iterator<Item = Operand> {
        let (one, many): (_, &[_]) = match self {
            Self::Slice { from, .. } => (Some(*from), &[]),
            Self::Run { inputs, .. } => (None, inputs),
            Self::Keep(piece) => (Some(Operand::Piece(*piece)), &[]),
        };
        one.into_iter().chain(many.iter().flatten().copied())
    }
}

/// Where each member lies along one cut. Its rate and halo are in its own strides.
struct Geometry<'a> {
    rules: Vec<&'a Rule>,
    rates: Vec<Dim>,
    halos: Vec<[Dim; 2]>,
}

impl<'a> Geometry<'a> {
    const MAX_PERIOD: Dim = 1 << 31;

    fn new(
        network: &'a Network,
        members: &[Member],
        cut: usize,
        is_kept: &dyn Fn(TensorId) -> bool,
    ) -> Option<Self> {
        let frames = || members.iter().map(|(_, frames)| frames[cut]);
        let period = frames().try_fold(1, |period, Frame { rate, .. }| {
            Some(period / gcd(period, rate.under) * rate.under).filter(|&period| period < Self::MAX_PERIOD)
        })?;
        let steps: Vec<_> = members.iter().map(|&(step, _)| &network.steps[step]).collect();
        let rules: Vec<_> = steps.iter().zip(frames()).map(|(step, frame)| &step.rules[frame.rule]).collect();
        let mut halos = vec![[0; 2]; members.len()];
        if rules.iter().any(|rule| rule.window.padding != [0; 2]) {
            let [front, back] = [0, 1].map(|end| halos_at(end, &steps, &rules, is_kept));
            halos = front.into_iter().zip(back).map(Into::into).collect();
        }
        Some(Self {
            rates: frames().map(|Frame { rate, .. }| period / rate.under * rate.over).collect(),
            rules,
            halos,
        })
    }

    fn span(&self, member: usize, axis: usize, rows: Dim) -> Span {
        Span { axis, rate: self.rates[member] * rows, halo: self.halos[member].map(|strides| strides * rows) }
    }

    fn input(&self, member: usize, position: usize) -> Option<Span> {
        let rule = self.rules[member];
        Some(self.span(member, rule.input(position)?, rule.window.stride))
    }

    fn output(&self, member: usize) -> Span {
        self.span(member, self.rules[member].axis, self.rules[member].window.spread)
    }
}

/// The least halo of each member at one end, in its own strides.
fn halos_at(end: usize, steps: &[&Step], rules: &[&Rule], is_kept: &dyn Fn(TensorId) -> bool) -> Vec<Dim> {
    let divide = |rows: Dim, by: Dim| (rows + by - 1).div_euclid(by);
    let makers: HashMap<_, _> = steps
        .iter()
        .enumerate()
        .flat_map(|(at, step)| step.outputs.iter().map(move |&output| (output, at)))
        .collect();
    let edges: Vec<(usize, usize)> = (steps.iter().enumerate().rev())
        .flat_map(|(reader, step)| step.inputs.iter().flatten().map(move |input| (input, reader)))
        .filter_map(|(input, reader)| Some((*makers.get(input)?, reader)))
        .collect();
    // First the rows that must be right, from the results backward.
    let is_result = |step: &&Step| step.outputs.iter().any(|&output| is_kept(output));
    let mut right: Vec<_> = steps.iter().map(|step| is_result(step).then_some(0)).collect();
    let right_in = |member: usize, rows: Dim| {
        let window = rules[member].window;
        divide(rows * window.stride + window.padding[end], window.spread)
    };
    for &(maker, reader) in &edges {
        right[maker] = right[maker].max(Some(right_in(reader, right[reader].unwrap_or(0))));
    }
    let least = |member: usize| {
        let (window, rows) = (rules[member].window, right[member].unwrap_or(0));
        divide(rows, window.spread).max(divide(right_in(member, rows), window.stride)).max(0)
    };
    let mut halos: Vec<_> = (0..steps.len()).map(least).collect();
    // A maker has all the rows that its reader takes, and a reader that cannot crop takes all that it has.
    // Rates agree along every path, so this ends by the next whole unit.
    loop {
        let before = halos.clone();
        for &(maker, reader) in edges.iter().chain(edges.iter().rev()) {
            let (spread, stride) = (rules[maker].window.spread, rules[reader].window.stride);
            halos[maker] = halos[maker].max(divide(halos[reader] * stride, spread));
            if !steps[reader].croppable {
                halos[reader] = halos[reader].max(divide(halos[maker] * spread, stride));
            }
        }
        if halos == before {
            return halos;
        }
    }
}
