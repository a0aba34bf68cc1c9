//! A graph, with what a runtime's format knows about running its operators in pieces.

use std::collections::BTreeSet;
use std::ops::{Deref, Range};
use std::rc::Rc;

use crate::graph::{Dim, Graph, Storage, Tensor, TensorId, product};

#[derive(Clone, Debug)]
pub struct Network {
    /// Its tensors that are stored in the arena count against the budget.
    pub graph: Rc<Graph>,
    /// In the order in which they run.
    pub steps: Vec<Step>,
    /// What must be whole at the end.
    pub outputs: Vec<TensorId>,
    pub style: Style,
    pub prices: Prices,
}

impl Deref for Network {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

/// How the runtime is made to take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// A loop whose shapes are fixed, and which writes each piece into the whole.
    FixedLoop,
    /// The operators are repeated for each turn.
    Unrolled,
    /// A loop whose shapes follow the model's inputs. It stacks its pieces, and a copy joins them if need be.
    DynamicLoop,
}

/// Time is in multiplications, or what takes as long.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prices {
    /// The time to copy a byte.
    pub copy: f64,
    /// The time to read a byte of an operand again, in a later turn.
    pub reread: f64,
    /// The time to start an operator.
    pub call: f64,
    /// The bytes that the runtime keeps for a loop, and for each slice or result in it.
    pub loop_records: u64,
    pub slice_records: u64,
}

/// One of the main graph's operators, with any that the runtime joins to it.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// Its index among the main graph's operators.
    pub operator: usize,
    /// By position. `None` for an omitted one.
    pub inputs: Vec<Option<TensorId>>,
    pub outputs: Vec<TensorId>,
    /// The axes along which it can run in pieces.
    pub rules: Vec<Rule>,
    pub time: f64,
    pub multiplications: f64,
    /// The position of weights that the runtime packs beforehand, unless they are sliced.
    pub packed: Option<usize>,
    /// What it needs while it runs, in proportion to its output.
    pub scratch: u64,
    /// What it needs whatever the size of its output.
    pub fixed_scratch: u64,
    /// What the runtime keeps for each copy of it.
    pub records: u64,
    /// Its output can take the bytes of an input that ends here.
    pub in_place: bool,
    /// The runtime fuses it with the step before, so no stage may begin or end between them.
    pub fused: bool,
    /// Its inputs may be cropped.
    pub croppable: bool,
    /// Nothing moves across it.
    pub stateful: bool,
}

/// One axis along which an operator, given fewer rows, computes fewer rows of the same result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Of every output.
    pub axis: usize,
    /// By position: the matching axis, or `None` for an input that is needed whole.
    pub inputs: Vec<Option<usize>>,
    pub window: Window,
}

/// Taking `stride` rows off an end of the inputs takes `spread` rows off that end of the outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub stride: Dim,
    pub spread: Dim,
    /// How far the operator looks past the front and the back of its input, in `1 / spread` rows.
    /// It is negative where the last rows are never read.
    pub padding: [Dim; 2],
    /// The output's size is in proportion to the input's, whatever that is.
    pub is_proportional: bool,
    /// That proportion changes with another dynamic size, as where a reshape merges two axes.
    pub is_elastic: bool,
    /// The fewest rows of input that it accepts.
    pub least_rows: Dim,
}

impl Window {
    pub const POINTWISE: Self = Self::ratio(1, 1);

    pub const fn ratio(stride: Dim, spread: Dim) -> Self {
        Self { stride, spread, padding: [0; 2], is_proportional: true, is_elastic: false, least_rows: 1 }
    }

    /// A convolution or a pool.
    pub fn sliding(stride: Dim, padding: [Dim; 2]) -> Self {
        Self { padding, is_proportional: false, ..Self::ratio(stride, 1) }
    }

    /// A transposed convolution, or an enlargement.
    pub fn spreading(spread: Dim, padding: [Dim; 2]) -> Self {
        Self { spread, ..Self::sliding(1, padding.map(|rows| rows.max(0))) }
    }
}

impl Rule {
    /// Only the first input has the axis.
    pub fn of_first(axis: usize, input_axis: usize, window: Window) -> Self {
        Self { axis, inputs: vec![Some(input_axis)], window }
    }

    /// The output's axis is the first input's, row for row.
    pub fn same(axis: usize) -> Self {
        Self::of_first(axis, axis, Window::POINTWISE)
    }

    pub fn input(&self, position: usize) -> Option<usize> {
        *self.inputs.get(position)?
    }

    /// Whether its axes and numbers make sense, which a damaged file's need not.
    pub fn suits(&self, graph: &Graph, step: &Step) -> bool {
        let has = |tensor: TensorId, axis: usize| {
            let Tensor { shape, bits, .. } = &graph.tensors[tensor];
            axis < shape.len() && product(shape) > 0 && bits % 8 == 0
        };
        let Window { stride, spread, padding, .. } = self.window;
        let sliced = || step.inputs.iter().zip(&self.inputs).filter_map(|(&input, &axis)| input.zip(axis));
        [stride, spread].iter().all(|number| (1..1 << 31).contains(number))
            && padding.iter().all(|rows| rows.abs() < 1 << 31)
            && !step.outputs.is_empty()
            && step.outputs.iter().all(|&output| has(output, self.axis))
            && sliced().next().is_some()
            && sliced().all(|(input, axis)| has(input, axis))
    }

    /// Whether both cut the same axis of an input.
    pub fn collides(&self, other: &Self) -> bool {
        self.inputs.iter().zip(&other.inputs).any(|(own, other)| own.is_some() && own == other)
    }
}

impl Step {
    pub fn operands(&self) -> impl Iterator<Item = TensorId> {
        self.inputs.iter().flatten().chain(&self.outputs).copied()
    }
}

impl Network {
    pub fn size(&self, tensor: TensorId, axis: usize) -> Dim {
        self.tensors[tensor].shape[axis]
    }

    pub fn label(&self, step: usize) -> String {
        self.subgraphs[0].operators[self.steps[step].operator].label()
    }

    /// What the whole tensor counts against the budget.
    pub fn charge(&self, tensor: TensorId) -> u64 {
        let tensor = &self.tensors[tensor];
        if tensor.storage == Storage::Arena { tensor.bytes() } else { 0 }
    }

    pub fn time(&self) -> f64 {
        self.steps.iter().map(|step| step.time).sum()
    }

    /// The tensors that are live as a range of steps begins or ends.
    pub fn live_around(&self, range: Range<usize>) -> Vec<TensorId> {
        let made_from =
            |start: usize| self.steps[start..].iter().flat_map(|step| step.outputs.iter().copied());
        let live_at = |start: usize| {
            let needed: BTreeSet<_> =
                self.steps[start..].iter().flat_map(Step::operands).chain(self.outputs.clone()).collect();
            &needed - &made_from(start).collect()
        };
        live_at(range.start).union(&live_at(range.end)).copied().collect()
    }
}

/// For an element-wise operator, whose inputs line up with the output from the last axis.
pub fn broadcast_rules(inputs: &[Option<&[Dim]>], output: &[Dim]) -> Vec<Rule> {
    let rule = |axis: usize| {
        let matching = |input: &Option<&[Dim]>| {
            let own = (axis + (*input)?.len()).checked_sub(output.len())?;
            ((*input)?[own] == output[axis]).then_some(own)
        };
        Rule { axis, inputs: inputs.iter().map(matching).collect(), window: Window::POINTWISE }
    };
    (0..output.len()).map(rule).collect()
}

/// Two axes of a reshape match if as many elements lie outside each.
pub fn reshape_rules(input: &[Dim], output: &[Dim]) -> Vec<Rule> {
    let rule = |axis: usize| {
        let outside = product(&output[..axis]);
        let own = (0..input.len()).find(|&own| input[own] > 1 && product(&input[..own]) == outside)?;
        let common = gcd(input[own], output[axis]);
        (common > 1)
            .then(|| Rule::of_first(axis, own, Window::ratio(input[own] / common, output[axis] / common)))
    };
    (0..output.len()).filter_map(rule).collect()
}

pub fn gcd(a: Dim, b: Dim) -> Dim {
    if b == 0 { a } else { gcd(b, a % b) }
}
