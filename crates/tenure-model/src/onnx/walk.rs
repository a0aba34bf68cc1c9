//! Walks the nodes in order, and builds the graph.

use std::collections::{HashMap, HashSet};

use super::bindings::Bindings;
use super::doubts::{self, Doubt};
use super::largest::Largest;
use super::node::{Node, Stop};
use super::outputs::{self, Inferred};
use super::proto::{self, Attribute, GraphProto, ModelProto, NodeProto, Opsets, ValueInfo};
use super::value::{MAX_SETTING, Value};
use super::{operators, sequence, sharing, sort};
use crate::error::Result;
use crate::graph::{Graph, MAX_DEPTH, MAX_ITEMS, Operator, Storage, Subgraph, Tensor, TensorId, label};
use crate::{Error, Options};

/// The most elements that are kept in all, but for short lists.
const MAX_KEPT_ELEMENTS: usize = 1 << 24;
const SHORT_LIST: usize = 16;
/// The most that is looked at, in names' bytes, operands and attributes. Functions count at each call.
const MAX_WORK: usize = 1 << 28;

/// The graph for a plan, in which no tensor is smaller than a run may make it.
pub fn read(bytes: &[u8], options: &Options) -> Result<Graph> {
    let model = proto::parse(bytes)?;
    Ok(walk(Walker { may_guess: false, ..Walker::new(&model, options) }, options)?.0)
}

/// The graph, and what is known of each of its tensors. Where inference stops, a size may be a guess.
pub fn infer(model: &ModelProto, options: &Options) -> Result<(Graph, Vec<Value>)> {
    walk(Walker::new(model, options), options)
}

fn walk(mut walker: Walker, options: &Options) -> Result<(Graph, Vec<Value>)> {
    let (model, main) = (walker.model, &walker.model.graph);
    let mut scope = walker.scope(main, String::new(), None, &model.opsets, &[])?;
    // An input with a stored value is a weight, unless the user gives it a shape or contents.
    let stored: HashSet<_> = main.initializers.iter().map(|tensor| tensor.name).collect();
    let is_fed = |input: &&ValueInfo| {
        !stored.contains(input.name)
            || options.shapes.contains_key(input.name)
            || options.values.contains_key(input.name)
    };
    let inputs: Vec<_> = main.inputs.iter().filter(is_fed).collect();
    for (input, mut value) in inputs.iter().zip(walker.bindings.inputs(&inputs)?) {
        let is_setting = value.count_if_small().is_some_and(|count| (1..=MAX_SETTING).contains(&count));
        if is_setting
            && value.data.is_none()
            && value.sequence.is_none()
            && value.element.convert(1.0).is_some()
        {
            value.awaits.push(walker.values.len());
        }
        walker.add_input(&mut scope, input.name, value)?;
    }
    let walked = walker.body(&mut scope).map(drop);
    let warning = doubts::warning(&walker.doubts);
    doubts::error(&walker.doubts).map_or(walked, Err).map_err(|error| match &warning {
        Some(warning) => Error::new(error.kind(), format!("{error}. The cause may be that {warning}")),
        None => error,
    })?;

    let Walker { bindings, mut graph, values, .. } = walker;
    bindings.check_shapes()?;
    graph.warnings.extend(warning);
    if let Some(first) = graph.tensors.iter().find(|tensor| tensor.storage == Storage::Variable) {
        let name = &first.name;
        graph.warnings.push(format!(
            "strings and maps, such as {name:?}, have no fixed size and lie outside the arena"
        ));
    }
    for symbol in bindings.unused_dims(main.inputs.iter().chain(&main.outputs).chain(&main.value_info)) {
        graph.warnings.push(format!("the main graph has no dimension {symbol:?}"));
    }
    if !graph.subgraphs[0].operators.is_sorted_by_key(|operator| operator.position) {
        graph.warnings.push("the stored nodes are out of order; the plan sorts them".into());
    }
    Ok((graph, values))
}

pub struct Walker<'a> {
    pub model: &'a ModelProto<'a>,
    pub bindings: Bindings<'a>,
    pub graph: Graph,
    /// By tensor.
    pub values: Vec<Value>,
    pub doubts: Vec<Doubt>,
    /// A size that proves too small does no harm, so a declared shape will do.
    pub may_guess: bool,
    /// The walk has stopped at a node that cannot run at these shapes, though it might at others.
    pub has_misfit: bool,
    /// By tensor, as they lie in the file.
    pub names: Vec<&'a str>,
    /// What the rehearsal of the enclosing loop found.
    pub largest: Largest,
    pub spent: Spent,
    /// The work of all rehearsals, which has its own limit.
    pub rehearsed: usize,
}

/// What counts against the limits.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub work: usize,
    kept: usize,
}

/// How far the walk had come.
#[derive(Clone, Copy)]
pub struct Mark {
    pub tensors: usize,
    pub doubts: usize,
    subgraphs: usize,
    warnings: usize,
    calls: usize,
}

/// The names in one graph, or in one call of a function.
pub struct Scope<'a, 'b> {
    pub subgraph: usize,
    pub proto: &'a GraphProto<'a>,
    pub names: HashMap<&'a str, Option<TensorId>>,
    pub opsets: &'a Opsets<'a>,
    /// The attributes of the enclosing function's call.
    pub arguments: &'b [(&'a str, &'a Attribute<'a>)],
    /// It is a function's, and so sees no outer names.
    pub is_closed: bool,
    pub declared: HashMap<&'a str, &'a ValueInfo<'a>>,
    outer: Option<&'b Scope<'a, 'b>>,
    depth: usize,
}

impl Scope<'_, '_> {
    /// The inner `None` stands for an omitted tensor.
    fn find(&self, name: &str) -> Option<Option<TensorId>> {
        if name.is_empty() {
            return Some(None);
        }
        self.names.get(name).copied().or_else(|| self.outer.filter(|_| !self.is_closed)?.find(name))
    }
}

impl<'a> Walker<'a> {
    fn new(model: &'a ModelProto<'a>, options: &'a Options) -> Self {
        Self {
            model,
            bindings: Bindings::new(&model.graph, options),
            graph: Graph::default(),
            values: Vec::new(),
            doubts: Vec::new(),
            may_guess: true,
            has_misfit: false,
            names: Vec::new(),
            largest: Largest::default(),
            spent: Spent::default(),
            rehearsed: 0,
        }
    }

    pub fn mark(&self, caller: &Operator) -> Mark {
        Mark {
            tensors: self.graph.tensors.len(),
            doubts: self.doubts.len(),
            subgraphs: self.graph.subgraphs.len(),
            warnings: self.graph.warnings.len(),
            calls: caller.calls.len(),
        }
    }

    /// Forgets the subgraphs that were walked since the mark. Their work still counts.
    pub fn rewind(&mut self, caller: &mut Operator, mark: Mark) {
        self.graph.tensors.truncate(mark.tensors);
        self.values.truncate(mark.tensors);
        self.names.truncate(mark.tensors);
        self.doubts.truncate(mark.doubts);
        self.graph.subgraphs.truncate(mark.subgraphs);
        self.graph.warnings.truncate(mark.warnings);
        caller.calls.truncate(mark.calls);
        self.has_misfit = false;
    }

    pub fn scope<'b>(
        &mut self,
        proto: &'a GraphProto<'a>,
        name: String,
        outer: Option<&'b Scope<'a, 'b>>,
        opsets: &'a Opsets<'a>,
        arguments: &'b [(&'a str, &'a Attribute<'a>)],
    ) -> Result<Scope<'a, 'b>> {
        let depth = outer.map_or(0, |outer| outer.depth + 1);
        if depth > MAX_DEPTH {
            return Err(Error::too_many(MAX_DEPTH, "nested subgraphs, or a function calls itself"));
        }
        let declared = proto.value_info.iter().chain(&proto.outputs).filter(|info| info.element.is_some());
        let declared: HashMap<_, _> = declared.map(|info| (info.name, info)).collect();
        self.spend(name.len() + proto.inputs.len() + proto.outputs.len() + proto.value_info.len())?;
        let subgraph = self.graph.subgraphs.len();
        self.graph.subgraphs.push(Subgraph { name, ..Subgraph::default() });
        let mut scope = Scope {
            subgraph,
            proto,
            names: HashMap::new(),
            opsets,
            arguments,
            is_closed: false,
            declared,
            outer,
            depth,
        };
        for tensor in &proto.initializers {
            self.define(&mut scope, tensor.name, Value::stored(tensor))?;
        }
        Ok(scope)
    }

    pub fn add_input(&mut self, scope: &mut Scope<'a, '_>, name: &'a str, value: Value) -> Result<()> {
        let tensor = self.define(scope, name, value)?;
        self.graph.subgraphs[scope.subgraph].inputs.push(tensor);
        Ok(())
    }

    /// Adds the scope's nodes, and returns its outputs.
    pub fn body(&mut self, scope: &mut Scope<'a, '_>) -> Result<Vec<Value>> {
        let proto = scope.proto;
        for position in sort::topologically(&proto.nodes)? {
            let operator = self.operator(scope, &proto.nodes[position], position)?;
            self.graph.subgraphs[scope.subgraph].operators.push(operator);
        }
        let output = |info: &ValueInfo| {
            let missing = || Error::bad_input(format!("no node makes the output {:?}", info.name));
            scope.find(info.name).flatten().ok_or_else(missing)
        };
        let outputs = proto.outputs.iter().map(output).collect::<Result<Vec<_>>>()?;
        let values = outputs.iter().map(|&tensor| self.values[tensor].clone()).collect();
        self.graph.subgraphs[scope.subgraph].outputs = outputs;
        Ok(values)
    }

    fn spend(&mut self, work: usize) -> Result<()> {
        // The constant keeps the number of nodes and calls within their limit.
        self.spent.work += work + MAX_WORK / MAX_ITEMS / 2;
        if self.spent.work > MAX_WORK { Err(Error::too_many(MAX_ITEMS, "nodes and tensors")) } else { Ok(()) }
    }

    fn define(&mut self, scope: &mut Scope<'a, '_>, name: &'a str, mut value: Value) -> Result<TensorId> {
        let count = value.data.as_ref().map_or(0, |data| data.len());
        self.spent.kept += count;
        value.data.take_if(|_| self.spent.kept > MAX_KEPT_ELEMENTS && count > SHORT_LIST);
        self.spend(name.len() + 16 * value.item_count())?;
        let storage = match value.varies {
            false => Storage::Constant,
            true if value.element.is_object() => Storage::Variable,
            true => Storage::Arena,
        };
        let bits = value.element.bits().or((storage != Storage::Arena).then_some(0)).ok_or_else(|| {
            Error::bad_input(format!("tensor {name:?} holds an unknown type, so it has no fixed size"))
        })?;
        let tensor = self.graph.add_tensor(Tensor {
            name: name.into(),
            subgraph: scope.subgraph,
            index: None,
            shape: value.shape.clone(),
            bits,
            storage,
        })?;
        self.values.push(value);
        self.names.push(name);
        scope.names.insert(name, Some(tensor));
        Ok(tensor)
    }

    fn operator(
        &mut self,
        scope: &mut Scope<'a, '_>,
        proto: &'a NodeProto<'a>,
        position: usize,
    ) -> Result<Operator> {
        let fault = |fault: String| {
            Error::bad_input(format!("the node {} {fault}", label(proto.kind, proto.name, position)))
        };
        let find = |name: &&str| {
            scope.find(name).ok_or_else(|| fault(format!("reads {name:?}, which nothing makes")))
        };
        let inputs = proto.inputs.iter().map(find).collect::<Result<Vec<_>>>()?;
        let captured = sort::captured(proto).iter().map(find).collect::<Result<Vec<_>>>()?;
        let opset = *scope.opsets.get(proto.domain).ok_or_else(|| {
            fault(format!(
                "is in the domain {:?}, which the model does not import; it may be truncated",
                proto.domain
            ))
        })?;
        let resolve = |attribute: &'a Attribute<'a>| match attribute.reference {
            "" => Some((attribute.name, attribute)),
            wanted => {
                scope.arguments.iter().find(|(name, _)| *name == wanted).map(|it| (attribute.name, it.1))
            }
        };
        let items: usize = inputs.iter().flatten().map(|&input| self.values[input].item_count()).sum();
        let operands = proto.inputs.len() + captured.len() + proto.outputs.len() + items / 4;
        let attributes = proto.attributes.len() * (1 + scope.arguments.len());
        self.spend(proto.kind.len() + proto.name.len() + 16 * operands + attributes)?;
        let node = Node {
            proto,
            attributes: proto.attributes.iter().filter_map(resolve).collect(),
            opset,
            inputs: inputs.iter().map(|input| input.map(|tensor| self.values[tensor].clone())).collect(),
        };

        let mut operator =
            Operator { kind: proto.kind.into(), name: proto.name.into(), position, ..Operator::default() };
        let measures = node.is_standard() && matches!(proto.kind, "Shape" | "Size");
        let list = if measures { &mut operator.measures } else { &mut operator.reads };
        list.extend(inputs.iter().chain(&captured).flatten());
        let is_bound = operator.reads.iter().chain(&operator.measures).any(|&it| self.values[it].is_bound);
        let is_random = is_random(&node);
        let varies = is_bound || is_random || operator.reads.iter().any(|&it| self.values[it].varies);
        let blank = Value { varies, is_bound, ..Value::default() };
        let inferred = match self.call(scope, &node, &inputs, &mut operator, &blank)? {
            Some(inferred) => inferred,
            None => self.infer(scope, &node, &blank)?,
        };
        let is_unknown = inferred.iter().any(|output| matches!(output.stop, Some(Stop::UnknownOperator)));
        operator.stateful = is_random || is_unknown || !operator.calls.is_empty();

        let values = self.settle(scope, &node, &operator, inferred)?;
        let is_bound = values.iter().flatten().any(|value| value.is_bound);
        let mut outputs = Vec::new();
        for (&name, value) in proto.outputs.iter().zip(values) {
            if scope.names.contains_key(name) {
                return Err(fault(format!("makes {name:?}, which exists already")));
            }
            outputs.push(value.map(|value| self.define(scope, name, value)).transpose()?);
        }
        operator.writes = outputs.iter().flatten().copied().collect();
        if operator.calls.is_empty() {
            operator.sharing =
                sharing::of(&self.graph, &node, &inputs, &outputs, is_bound).unwrap_or_default();
        }
        Ok(operator)
    }

    /// The outputs of a node that runs no graph.
    fn infer(&mut self, scope: &Scope<'a, '_>, node: &Node<'a>, blank: &Value) -> Result<Vec<Inferred>> {
        let mut inferred =
            sequence::infer(node, blank).map_or_else(|| outputs::infer(node, blank), |it| vec![it]);
        if let (operators::BLOCKED_DOMAIN, "ReorderInput", [name], [output]) =
            (node.proto.domain, node.kind(), &node.proto.outputs[..], &mut inferred[..])
        {
            self.spend(scope.proto.nodes.len())?;
            let channels_of = |weights: &str| self.values[scope.find(weights)??].shape.get(1).copied();
            operators::pad_channels(scope.proto, name, &mut output.value.shape, channels_of);
        }
        Ok(inferred)
    }
}

fn is_random(node: &Node) -> bool {
    node.kind().starts_with("Random") || matches!(node.kind(), "Bernoulli" | "Multinomial")
}
