//! The new graphs while they are written: the main one, and the bodies of the loops within it.

use std::collections::{BTreeSet, HashMap};

use super::message::{self, Message};
use crate::graph::{Dim, TensorId};
use crate::onnx::element::Element;

pub const MAIN: usize = 0;
/// The end of a slice that runs to the end.
pub const OPEN_END: Dim = i64::MAX as Dim;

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
    /// The scopes that read each of the old tensors.
    pub readers: HashMap<TensorId, BTreeSet<usize>>,
    /// No old name has it.
    pub prefix: String,
    names: usize,
}

impl Scopes {
    pub fn new(prefix: String) -> Self {
        Self { all: vec![Scope::default()], current: MAIN, readers: HashMap::new(), prefix, names: 0 }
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

    /// Writes in the main graph, in front of the loop that is being written.
    pub fn in_main<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let current = std::mem::replace(&mut self.current, MAIN);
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

    pub fn constant(&mut self, element: Element, shape: &[usize], data: &[u8]) -> String {
        let key = vec!["Constant".into(), format!("{element:?} {shape:?} {data:?}")];
        self.once(key, |name| message::constant(name, element, shape, data))
    }

    pub fn ints(&mut self, values: &[Dim]) -> String {
        let data: Vec<_> = values.iter().flat_map(|&value| (value as i64).to_le_bytes()).collect();
        self.constant(Element::INT64, &[values.len()], &data)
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
