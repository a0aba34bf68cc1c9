//! The new graphs while they are written: the main one, and the branches and loops within it.

use std::collections::{BTreeSet, HashMap};

use crate::graph::{Dim, TensorId};
use crate::onnx::element::Element;
use crate::onnx::message::{self, GRAPH_INPUT, GRAPH_NAME, GRAPH_OUTPUT, Message};

pub const MAIN: usize = 0;
/// The end of a slice that runs to the end.
pub const OPEN_END: Dim = i64::MAX as Dim;

/// An axis, with the start and the end of a slice along it.
pub type Bounds = (usize, [String; 2]);

/// A node, and the scopes that are to be its attributes of these names.
pub type Node = (Message, Vec<(&'static str, usize)>);

#[derive(Default)]
pub struct Scope {
    pub parent: Option<usize>,
    /// Inputs, outputs and the name. The main graph keeps its own.
    pub interface: Message,
    pub initializers: Vec<Message>,
    pub nodes: Vec<Node>,
    pub infos: Vec<Message>,
    /// Results that can be used again, by their operator and inputs.
    known: HashMap<Vec<String>, String>,
}

impl Scope {
    /// Takes the nodes out, so that others can go before them.
    pub fn take_nodes(&mut self) -> Vec<Node> {
        self.known.clear();
        std::mem::take(&mut self.nodes)
    }
}

pub struct Scopes {
    pub all: Vec<Scope>,
    pub current: usize,
    /// The scope of the steps that lie in no loop: the main graph, or the branch that holds all of its work.
    pub top: usize,
    /// The scopes that read each of the old tensors.
    pub readers: HashMap<TensorId, BTreeSet<usize>>,
    /// The roots that are written, each with the number of the top scope's nodes up to it.
    pub roots: Vec<(TensorId, usize)>,
    /// No old name has it.
    pub prefix: String,
    names: usize,
}

impl Scopes {
    pub fn new(prefix: String) -> Self {
        Self {
            all: vec![Scope::default()],
            current: MAIN,
            top: MAIN,
            readers: HashMap::new(),
            roots: Vec::new(),
            prefix,
            names: 0,
        }
    }

    pub fn scope(&mut self) -> &mut Scope {
        &mut self.all[self.current]
    }

    pub fn enter(&mut self) {
        self.all.push(Scope { parent: Some(self.current), ..Scope::default() });
        self.current = self.all.len() - 1;
    }

    /// Returns the scope that was left.
    pub fn leave(&mut self, interface: Message) -> usize {
        self.scope().interface = interface;
        let parent = self.scope().parent.unwrap_or(MAIN);
        std::mem::replace(&mut self.current, parent)
    }

    /// Ends the body of a Loop of so many `turns`, whose `outputs` it stacks under these names.
    pub fn leave_loop(&mut self, turn: &str, turns: &str, outputs: Vec<Message>, stacks: &[impl AsRef<str>]) {
        let goes_on = self.fresh("goes_on");
        let still = self.apply("Identity", &[&goes_on]);
        let interface = self.body(turn).child(GRAPH_INPUT, scalar_info(&goes_on, Element::BOOL));
        let scope = self.leave(
            interface.child(GRAPH_OUTPUT, scalar_info(&still, Element::BOOL)).children(GRAPH_OUTPUT, outputs),
        );
        let node = message::node("Loop", &[turns, &self.constant(Element::BOOL, &[], &[1])], stacks);
        self.scope().nodes.push((node, vec![("body", scope)]));
    }

    /// Likewise for a Scan over a list of the turns.
    pub fn leave_scan(&mut self, turn: &str, turns: &str, outputs: Vec<Message>, stacks: &[impl AsRef<str>]) {
        let interface = self.body(turn).children(GRAPH_OUTPUT, outputs);
        let scope = self.leave(interface);
        let node = message::with_int(message::node("Scan", &[turns], stacks), "num_scan_inputs", 1);
        self.scope().nodes.push((node, vec![("body", scope)]));
    }

    fn body(&mut self, turn: &str) -> Message {
        Message::default()
            .bytes(GRAPH_NAME, self.fresh("body"))
            .child(GRAPH_INPUT, scalar_info(turn, Element::INT64))
    }

    pub fn is_within(&self, inner: usize, outer: usize) -> bool {
        self.all[inner].parent.is_some_and(|parent| parent == outer || self.is_within(parent, outer))
    }

    pub fn fresh(&mut self, hint: &str) -> String {
        self.names += 1;
        format!("{}{}/{hint}", self.prefix, self.names)
    }

    pub fn note_read(&mut self, tensor: TensorId) {
        self.readers.entry(tensor).or_default().insert(self.current);
    }

    pub fn push(&mut self, node: Message) {
        self.scope().nodes.push((node, Vec::new()));
    }

    /// Writes in the top scope, in front of the loop that is being written.
    pub fn in_top<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        self.in_scope(self.top, write)
    }

    fn in_scope<T>(&mut self, scope: usize, write: impl FnOnce(&mut Self) -> T) -> T {
        let current = std::mem::replace(&mut self.current, scope);
        let result = write(self);
        self.current = current;
        result
    }

    /// The name that `write` gives, the first time that this scope needs it.
    pub fn remembered(&mut self, key: Vec<String>, write: impl FnOnce(&mut Self) -> String) -> String {
        if let Some(known) = self.scope().known.get(&key) {
            return known.clone();
        }
        let name = write(self);
        self.scope().known.insert(key, name.clone());
        name
    }

    fn once(&mut self, key: Vec<String>, node: impl FnOnce(&str) -> Message) -> String {
        let kind = key[0].clone();
        self.remembered(key, |scopes| {
            let name = scopes.fresh(&kind);
            scopes.push(node(&name));
            name
        })
    }

    /// The result of an operator with no attributes.
    pub fn apply(&mut self, kind: &str, inputs: &[&str]) -> String {
        let key = [kind].iter().chain(inputs).map(|&it| it.into()).collect();
        self.once(key, |name| message::node(kind, inputs, &[name]))
    }

    /// A list of one float zero, from a loop of one turn. The runtime works out no loop beforehand.
    pub fn unknown_zero(&mut self) -> String {
        let write = |scopes: &mut Self| {
            let (turns, name) =
                (scopes.constant(Element::INT64, &[], &1i64.to_le_bytes()), scopes.fresh("zero"));
            scopes.enter();
            let turn = scopes.fresh("turn");
            let zero = scopes.constant(Element::FLOAT, &[], &[0; 4]);
            scopes.leave_loop(&turn, &turns, vec![scalar_info(&zero, Element::FLOAT)], &[&name]);
            name
        };
        self.in_scope(MAIN, |scopes| scopes.remembered(vec!["zero".into()], write))
    }

    pub fn cast(&mut self, input: &str, to: Element) -> String {
        let key = vec!["Cast".into(), input.into(), to.0.to_string()];
        self.once(key, |name| message::with_int(message::node("Cast", &[input], &[name]), "to", to.0))
    }

    pub fn constant(&mut self, element: Element, shape: &[usize], data: &[u8]) -> String {
        let key = vec!["Constant".into(), format!("{element:?} {shape:?} {data:?}")];
        self.once(key, |name| message::constant(name, element, shape, data))
    }

    pub fn ints(&mut self, values: &[Dim]) -> String {
        self.once(vec!["Constant".into(), format!("{values:?}")], |name| message::ints(name, values))
    }

    /// One list from several.
    pub fn concat(&mut self, lists: &[String]) -> String {
        match lists {
            [] => self.ints(&[]),
            [only] => only.clone(),
            _ => {
                let key = [&["Concat".into()], lists].concat();
                self.once(key, |name| message::with_int(message::node("Concat", lists, &[name]), "axis", 0))
            }
        }
    }

    // The numbers below are lists of one 64-bit integer.

    /// `(number * over + plus) / under`.
    pub fn linear(&mut self, number: &str, over: Dim, plus: Dim, under: Dim) -> String {
        let steps = [("Mul", over, 1), ("Add", plus, 0), ("Div", under, 1)].into_iter();
        steps.filter(|(_, by, neutral)| by != neutral).fold(number.into(), |number, (kind, by, _)| {
            let by = self.ints(&[by]);
            self.apply(kind, &[&number, &by])
        })
    }

    pub fn if_positive(&mut self, number: &str, then: &str, otherwise: Dim) -> String {
        let (zero, otherwise) = (self.ints(&[0]), self.ints(&[otherwise]));
        let is_positive = self.apply("Greater", &[number, &zero]);
        self.apply("Where", &[&is_positive, then, &otherwise])
    }

    /// Min takes no integers before opset 12.
    pub fn minimum(&mut self, first: &str, second: &str) -> String {
        let is_less = self.apply("Less", &[first, second]);
        self.apply("Where", &[&is_less, first, second])
    }

    /// The numbers from 0 up to one.
    pub fn range(&mut self, end: &str) -> String {
        let [zero, one] = [0i64, 1].map(|it| self.constant(Element::INT64, &[], &it.to_le_bytes()));
        let end = self.scalar(end);
        self.apply("Range", &[&zero, &end, &one])
    }

    pub fn reshape(&mut self, tensor: &str, shape: &[Dim]) -> String {
        let shape = self.ints(shape);
        self.apply("Reshape", &[tensor, &shape])
    }

    pub fn slice(&mut self, tensor: &str, bounds: &[Bounds], output: &str) {
        let [starts, ends] =
            [0, 1].map(|end| self.concat(&Vec::from_iter(bounds.iter().map(|it| it.1[end].clone()))));
        let axes = self.ints(&Vec::from_iter(bounds.iter().map(|&(axis, _)| axis as Dim)));
        self.push(message::node("Slice", &[tensor, &starts, &ends, &axes], &[output]));
    }

    pub fn if_equal(&mut self, number: &str, to: Dim, then: &str, otherwise: &str) -> String {
        let to = self.ints(&[to]);
        let is_equal = self.apply("Equal", &[number, &to]);
        self.apply("Where", &[&is_equal, then, otherwise])
    }

    /// Dividing by zero changes nothing.
    pub fn divide(&mut self, number: &str, divisor: &str) -> String {
        let one = self.ints(&[1]);
        let divisor = self.if_equal(divisor, 0, &one, divisor);
        self.apply("Div", &[number, &divisor])
    }

    pub fn size(&mut self, tensor: &str, axis: usize) -> String {
        let (shape, axis) = (self.apply("Shape", &[tensor]), self.ints(&[axis as Dim]));
        self.apply("Gather", &[&shape, &axis])
    }

    pub fn scalar(&mut self, number: &str) -> String {
        let first = self.constant(Element::INT64, &[], &[0; 8]);
        self.apply("Gather", &[number, &first])
    }
}

fn scalar_info(name: &str, element: Element) -> Message {
    message::value_info(name, message::tensor_type(element, Some([])))
}
