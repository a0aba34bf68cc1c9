//! Finds what depends on the dynamic dimensions, by inferring the shapes again at other sizes.

use std::collections::{BTreeMap, HashMap};

use crate::Options;
use crate::graph::{Dim, Graph, TensorId};
use crate::onnx::proto::{Dimension, ModelProto};
use crate::onnx::value::Value;
use crate::onnx::walk;

/// Of each variable. There is one bit for each, so those past the 64th share the last.
const MAX_SAMPLES: usize = 4;
const MAX_PARTNERS: usize = 6;

pub struct Samples {
    /// By sample and tensor. The first is at the sizes that were asked for.
    pub values: Vec<Vec<Value>>,
    /// By sample, the variables that differ from the first's.
    changed: Vec<u64>,
    /// The axes of the inputs that are dynamic.
    open_axes: Vec<(TensorId, usize)>,
    /// Variables for which the model works at no other size that was tried.
    pub stuck: Vec<String>,
}

/// The size of an axis, in every sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    Fixed(Dim),
    /// That of an input's axis, times `over / under`.
    Scaled {
        input: TensorId,
        axis: usize,
        over: Dim,
        under: Dim,
    },
}

/// A size that the user chose: a symbol's, or that of an unnamed axis.
#[derive(Default)]
struct Variable {
    size: u64,
    /// Where it stands in the shapes that were given.
    places: Vec<(String, usize)>,
}

impl Samples {
    pub fn new(model: &ModelProto, options: &Options, graph: &Graph, values: Vec<Value>) -> Self {
        let variables = variables(model, options, graph);
        let variables: Vec<_> = variables.iter().collect();
        let mut samples =
            Self { values: vec![values], changed: vec![0], open_axes: Vec::new(), stuck: Vec::new() };
        for (index, &(name, &Variable { size, .. })) in variables.iter().enumerate() {
            let others = || (0..variables.len()).filter(|&other| other != index);
            let equals = others().filter(|&other| variables[other].1.size == size);
            // Sizes that must agree, or that add up, can only change together.
            let together = [vec![index], equals.chain([index]).collect()].into_iter();
            let mut groups = together.chain(others().take(MAX_PARTNERS).map(|other| vec![index, other]));
            let mut try_group = |group: Vec<usize>| {
                let sizes = [
                    size + 1,
                    size.saturating_mul(16),
                    size.saturating_sub(3),
                    size.saturating_mul(2),
                    size / 2,
                    size + 64,
                ];
                let found = sizes.into_iter().filter(|&other| other > 1).filter_map(|other| {
                    let mut options = options.clone();
                    for &(name, variable) in group.iter().map(|&member| &variables[member]) {
                        variable.set(name, (variable.size + other).checked_sub(size)?, &mut options);
                    }
                    values_at(model, &options, graph)
                });
                samples.values.extend(found.take(MAX_SAMPLES));
                let (before, bits) =
                    (samples.changed.len(), group.iter().fold(0, |bits, &it| bits | 1 << it.min(63)));
                samples.changed.resize(samples.values.len(), bits);
                samples.changed.len() > before
            };
            if !groups.any(&mut try_group) {
                samples.stuck.push(name.clone());
            }
        }
        let axes = graph.subgraphs[0]
            .inputs
            .iter()
            .flat_map(|&input| (0..graph.tensors[input].shape.len()).map(move |axis| (input, axis)));
        samples.open_axes = axes.filter(|&(input, axis)| samples.symbols(input, axis) != 0).collect();
        samples
    }

    fn sizes(&self, tensor: TensorId, axis: usize) -> impl Iterator<Item = Dim> {
        self.values.iter().map(move |values| values[tensor].shape.get(axis).copied().unwrap_or(-1))
    }

    /// One bit for each variable that the axis follows.
    pub fn symbols(&self, tensor: TensorId, axis: usize) -> u64 {
        let first = self.values[0][tensor].shape[axis];
        self.sizes(tensor, axis)
            .zip(&self.changed)
            .filter(|&(size, _)| size != first)
            .fold(0, |bits, (_, changed)| bits | changed)
    }

    pub fn has_fixed_rank(&self, tensor: TensorId) -> bool {
        self.values.iter().all(|values| values[tensor].shape.len() == self.values[0][tensor].shape.len())
    }

    pub fn extent(&self, tensor: TensorId, axis: usize) -> Option<Extent> {
        let over = self.values[0][tensor].shape[axis];
        if self.symbols(tensor, axis) == 0 {
            return Some(Extent::Fixed(over));
        }
        self.open_axes.iter().find_map(|&(input, own)| {
            let under = self.values[0][input].shape[own];
            let agrees = self
                .sizes(tensor, axis)
                .zip(self.sizes(input, own))
                .all(|(size, own)| size * under == own * over);
            (agrees && under > 0).then_some(Extent::Scaled { input, axis: own, over, under })
        })
    }

    pub fn extents(&self, tensor: TensorId) -> Option<Vec<Extent>> {
        let axes = 0..self.values[0][tensor].shape.len();
        axes.map(|axis| self.extent(tensor, axis))
            .collect::<Option<_>>()
            .filter(|_| self.has_fixed_rank(tensor))
    }
}

impl Variable {
    fn set(&self, name: &str, size: u64, options: &mut Options) {
        options.dims.entry(name.into()).and_modify(|known| *known = size);
        for (input, axis) in &self.places {
            options.shapes.entry(input.clone()).and_modify(|shape| shape[*axis] = size);
        }
    }
}

fn variables(model: &ModelProto, options: &Options, graph: &Graph) -> BTreeMap<String, Variable> {
    let given =
        options.dims.iter().map(|(name, &size)| (name.clone(), Variable { size, places: Vec::new() }));
    let mut variables: BTreeMap<_, _> = given.collect();
    let is_fed =
        |name: &str| graph.subgraphs[0].inputs.iter().any(|&input| graph.tensors[input].name == name);
    for input in model.graph.inputs.iter().filter(|input| is_fed(input.name)) {
        for (axis, &size) in options.shapes.get(input.name).into_iter().flatten().enumerate() {
            let name = match input.shape.as_ref().and_then(|shape| shape.get(axis)) {
                Some(Dimension::Size(_)) => continue,
                Some(Dimension::Symbol(symbol)) => (*symbol).into(),
                _ => format!("{}[{axis}]", input.name),
            };
            variables
                .entry(name)
                .or_insert(Variable { size, places: Vec::new() })
                .places
                .push((input.name.into(), axis));
        }
    }
    variables
}

/// By tensor of `graph`. Only the main graph's are meaningful.
fn values_at(model: &ModelProto, options: &Options, graph: &Graph) -> Option<Vec<Value>> {
    let (other, values) = walk::infer(model, options).ok()?;
    let main = other.tensors.iter().zip(values).filter(|(tensor, _)| tensor.subgraph == 0);
    let by_name: HashMap<_, _> = main.map(|(tensor, value)| (&tensor.name, value)).collect();
    Some(graph.tensors.iter().map(|tensor| by_name.get(&tensor.name).cloned().unwrap_or_default()).collect())
}
