//! Finds the stages that are worth having: each range of steps is priced at many sizes of piece.

use std::rc::Rc;

use super::body::Action;
use super::cost::{Cost, Estimator, Usage};
use super::cut::Cut;
use super::division::{Choice, Division, one_turn};
use super::network::{Network, Style};
use super::paths::Paths;
use super::reach::{self, Role};
use super::stage::Stage;
use crate::graph::Dim;

/// The most steps in a stage, unless it holds others.
const MAX_STEPS: usize = 384;
/// Past this many beginnings for a stage, fewer and fewer are tried.
const NEAR_BEGINNINGS: usize = 12;
/// The most actions that are priced, which bounds the time on a huge graph.
const MAX_WORK: usize = 1 << 29;
const CEILINGS: usize = 192;
/// Where the tensors between stages have room of their own, it pays to weigh what stages and whole steps work in.
const WORK_WEIGHTS: [u64; 3] = [1, 2, 4];
const WEIGHED_CEILINGS: usize = 48;

/// The divisions that no other beats in both memory and time, from the network as it is to the
/// smallest. Steps that need no more than `floor` bytes get no stage for their own sake.
///
/// For a [`Style::DynamicLoop`], others follow that have smaller pieces, and leave fewer steps whole.
pub fn divisions(network: &Network, floor: u64) -> Vec<Division> {
    let mut search = Search::new(network, floor, MAX_WORK);
    if network.style != Style::DynamicLoop {
        return search.frontier(1, CEILINGS);
    }
    search.add_nested();
    let mut found = Vec::<Division>::new();
    for division in WORK_WEIGHTS.into_iter().flat_map(|weight| search.frontier(weight, WEIGHED_CEILINGS)) {
        let choices = |division: &Division| division.choices.iter().map(Rc::as_ptr).collect::<Vec<_>>();
        found.extend(found.iter().all(|other| choices(other) != choices(&division)).then_some(division));
    }
    found
}

struct Search<'a> {
    network: &'a Network,
    usage: Usage,
    floor: u64,
    work_left: usize,
    /// By the end of their range.
    choices: Vec<Vec<Rc<Choice>>>,
}

impl<'a> Search<'a> {
    fn new(network: &'a Network, floor: u64, work: usize) -> Self {
        let (usage, count) = (Usage::of(network), network.steps.len());
        // What cannot be split sets a floor of its own.
        let fixed = (0..count).filter(|&step| network.steps[step].rules.is_empty());
        let floor = fixed.map(|step| usage.loads[step]).fold(floor, u64::max);
        let mut search = Self { network, usage, floor, work_left: 0, choices: vec![Vec::new(); count + 1] };
        let ends: Vec<_> = (1..=count).filter(|&end| search.is_boundary(end)).collect();
        for &end in &ends {
            search.work_left += work / ends.len();
            for axes in search.axes(end) {
                search.add_stages(end, &axes);
            }
        }
        search
    }

    fn is_boundary(&self, step: usize) -> bool {
        self.network.steps.get(step).is_none_or(|step| !step.fused)
    }

    /// The axes of the step before `end`, alone and in pairs.
    fn axes(&self, end: usize) -> Vec<Vec<usize>> {
        let step = &self.network.steps[end - 1];
        let singles = step.rules.iter().map(|rule| rule.axis);
        let singles: Vec<_> = singles.filter(|&axis| self.network.size(step.outputs[0], axis) > 1).collect();
        let mut axes: Vec<_> = singles.iter().map(|&axis| vec![axis]).collect();
        if self.network.style != Style::Unrolled {
            axes.extend(singles.windows(2).map(<[usize]>::to_vec));
        }
        axes
    }

    fn add_stages(&mut self, end: usize, axes: &[usize]) {
        let roles = reach::roles(self.network, end, axes, MAX_STEPS);
        let (mut is_needed, mut slides) = (false, vec![false; axes.len()]);
        let (mut tried, mut last_length) = (0, 0);
        for (length, role) in (1..).zip(&roles) {
            let (Role::Member(frames), start) = (role, end - length) else { continue };
            is_needed |= self.usage.loads[start] > self.floor;
            for (slides, frame) in slides.iter_mut().zip(frames) {
                *slides |= self.network.steps[start].rules[frame.rule].window.padding != [0; 2];
            }
            // A second cut is for shortening the halos.
            let is_useful = is_needed && (axes.len() == 1 || slides.iter().all(|&slides| slides));
            let is_due =
                tried < NEAR_BEGINNINGS || length >= last_length + last_length / 4 || length == roles.len();
            if is_useful && is_due && self.is_boundary(start) && self.work_left > 0 {
                (tried, last_length) = (tried + 1, length);
                if let Some(stage) = Stage::new(self.network, &self.usage.last_reads, end, &roles[..length]) {
                    self.add_sizes(&stage, axes);
                }
            }
        }
    }

    /// Prices a stage at each size of piece, and keeps the sizes that are worth having.
    fn add_sizes(&mut self, stage: &Stage, axes: &[usize]) {
        let estimator = Estimator::new(self.network, &self.usage, stage);
        let whole = self.usage.loads[stage.range.clone()].iter().copied().max().unwrap_or(0);
        if estimator.peak(0) >= whole {
            return;
        }
        let sizes = |index: usize| {
            let cuts = cuts(self.network.style, stage.units[index], axes.len());
            cuts.into_iter().map(|cut| (cut, estimator.shares(index, cut))).collect::<Vec<_>>()
        };
        let (firsts, mut priced) = (sizes(0), Vec::new());
        if axes.len() == 1 {
            priced.extend(firsts.iter().map(|(cut, shares)| (vec![*cut], estimator.cost(&[*cut], shares))));
        } else {
            for (second, across) in sizes(1) {
                // Long, thin tiles have more halo than square ones of their area.
                let is_square = |first: &Cut| {
                    (0.2..5.0).contains(&(first.units_per_turn as f64 / second.units_per_turn as f64))
                };
                for (first, down) in firsts.iter().filter(|(first, _)| is_square(first)) {
                    let shares: Vec<_> =
                        down.iter().zip(&across).map(|(a, b)| (a.0 * b.0, a.1 * b.1)).collect();
                    priced.push((vec![*first, second], estimator.cost(&[*first, second], &shares)));
                }
            }
        }
        self.work_left = self.work_left.saturating_sub(priced.len() * stage.body.actions.len());
        priced.sort_by(|a, b| a.1.time.total_cmp(&b.1.time));
        let mut least = whole;
        for (cuts, cost) in priced {
            if cost.peak < least && least > self.floor {
                least = cost.peak;
                let choice =
                    Choice { range: stage.range.clone(), axes: axes.into(), cuts, inner: None, cost };
                self.choices[stage.range.end].push(choice.into());
            }
        }
    }

    /// Adds the longest stage that needs no halo, such as one over a batch, with stages inside it.
    fn add_nested(&mut self) {
        let Some((stage, axis)) = self.longest_stage() else { return };
        let (estimator, units) = (Estimator::new(self.network, &self.usage, &stage), stage.units[0]);
        let mut sizes = vec![1, (units + 15) / 16, (units + 3) / 4];
        sizes.dedup();
        for units_per_turn in sizes {
            let cut = Cut { units, units_per_turn, is_uniform: true };
            let outer = estimator.cost(&[cut], &estimator.shares(0, cut));
            let turn = one_turn(self.network, &stage, cut);
            let floor = self.floor.saturating_sub(estimator.peak(0));
            for inner in
                Search::new(&turn, floor, MAX_WORK / 4).frontier(1, WEIGHED_CEILINGS).into_iter().skip(1)
            {
                let cost = Cost {
                    peak: estimator.peak(inner.cost.peak),
                    time: outer.time + inner.cost.time * cut.turns() as f64,
                    multiplications: outer.multiplications + inner.cost.multiplications * cut.turns() as f64,
                    turn_bytes: inner.cost.peak,
                    records: 0,
                };
                let choice = Choice {
                    range: stage.range.clone(),
                    axes: vec![axis],
                    cuts: vec![cut],
                    inner: Some(inner),
                    cost,
                };
                self.choices[stage.range.end].push(choice.into());
            }
        }
    }

    fn longest_stage(&self) -> Option<(Stage, usize)> {
        let mut longest: Option<(Stage, usize)> = None;
        let ends = (1..=self.network.steps.len()).rev().filter(|&end| self.is_boundary(end));
        for end in ends.take(MAX_STEPS / 4) {
            for axis in self.axes(end).into_iter().filter(|axes| axes.len() == 1).map(|axes| axes[0]) {
                let roles = reach::roles(self.network, end, &[axis], end);
                let is_start = |&length: &usize| {
                    matches!(roles[length - 1], Role::Member(_)) && self.is_boundary(end - length)
                };
                let length = (1..=roles.len()).rev().find(is_start).unwrap_or(0);
                let best = longest.as_ref().map_or(0, |(stage, _)| stage.body.actions.len());
                if length > best
                    && let Some(stage) =
                        Stage::new(self.network, &self.usage.last_reads, end, &roles[..length])
                    && stage.body.actions.len() > best
                    && stage.body.is_proportional(self.network, 0)
                    && has_one_piece_of_each(&stage)
                {
                    longest = Some((stage, axis));
                }
            }
        }
        longest
    }

    fn frontier(&self, work_weight: u64, ceilings: usize) -> Vec<Division> {
        let Self { network, ref usage, floor, ref choices, .. } = *self;
        Paths { network, usage, floor, choices }.frontier(work_weight, ceilings)
    }
}

/// The sizes of piece to try, along one of `count` cuts.
fn cuts(style: Style, units: Dim, count: usize) -> Vec<Cut> {
    // Each turn of a fixed loop has entries in the file's tables.
    let most = match (style, count) {
        (Style::Unrolled, _) => 32,
        (Style::FixedLoop, 1) => 256,
        (Style::DynamicLoop, 1) => 1024,
        _ => 16,
    };
    let spaced = std::iter::successors(Some(2), |turns| Some(turns + 1 + turns / 6));
    let dividing = (2..=most).filter(|turns| units % turns == 0 && style == Style::FixedLoop);
    let turns = spaced.take_while(|&turns| turns < most).chain([most]).chain(dividing);
    let mut sizes: Vec<_> = turns.map(|turns| (units + turns - 1) / turns).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
        .into_iter()
        .map(|units_per_turn| Cut { units, units_per_turn, is_uniform: style != Style::Unrolled })
        .collect()
}

/// Whether no tensor is read in two forms, so that a turn can call each piece by its tensor.
fn has_one_piece_of_each(stage: &Stage) -> bool {
    let runs = stage.body.actions.iter().filter(|action| matches!(action, Action::Run { .. }));
    let mut wholes: Vec<_> = runs.flat_map(Action::reads).filter_map(|operand| operand.whole()).collect();
    wholes.sort_unstable();
    wholes.dedup();
    let mut all: Vec<_> = stage.body.pieces.iter().map(|piece| piece.tensor).chain(wholes).collect();
    all.sort_unstable();
    all.windows(2).all(|pair| pair[0] != pair[1])
}
