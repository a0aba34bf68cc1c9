//! The sizes that the user gives, and the errors that ask for them.

use std::collections::{BTreeSet, HashMap};

use super::element::Element;
use super::flags::{ANY_SIZES, flag};
use super::formula;
use super::proto::{Dimension, GraphProto, ValueInfo};
use super::value::{Sequence, Shape, Value};
use crate::error::Result;
use crate::graph::Dim;
use crate::{Error, ErrorKind, Options};

pub struct Bindings<'a> {
    options: &'a Options,
    /// Symbols that the inputs' given shapes fix. `None` where those disagree.
    implied: HashMap<&'a str, Option<Dim>>,
    input_symbols: BTreeSet<&'a str>,
    /// By the name of a given shape.
    verdicts: HashMap<&'a str, Result<()>>,
}

impl<'a> Bindings<'a> {
    pub fn new(graph: &'a GraphProto<'a>, options: &'a Options) -> Self {
        let mut implied = HashMap::new();
        for input in &graph.inputs {
            let given = options.shapes.get(input.name).into_iter().flatten().map(|&size| Dim::from(size));
            for (dimension, size) in input.shape.iter().flatten().zip(given) {
                if let Dimension::Symbol(symbol) = *dimension {
                    let known = implied.entry(symbol).or_insert(Some(size));
                    *known = known.filter(|&known| known == size);
                }
            }
        }
        Self {
            options,
            implied,
            input_symbols: symbols_of(graph.inputs.iter()).collect(),
            verdicts: HashMap::new(),
        }
    }

    /// The shape given for a tensor.
    pub fn shape(&self, name: &str) -> Option<Shape> {
        Some(self.options.shapes.get(name)?.iter().map(|&size| size.into()).collect())
    }

    fn given_size(&self, symbol: &str) -> Option<Dim> {
        self.options.dims.get(symbol).map(|&size| size.into()).or_else(|| *self.implied.get(symbol)?)
    }

    fn size(&self, dimension: &Dimension) -> Option<Dim> {
        match *dimension {
            Dimension::Size(size) => Some(size),
            Dimension::Symbol(symbol) => {
                self.given_size(symbol).or_else(|| formula::evaluate(symbol, |part| self.given_size(part)))
            }
            Dimension::Unnamed => None,
        }
    }

    /// The declared shape, if all its symbols have sizes.
    pub fn resolve(&self, info: &ValueInfo) -> Option<Shape> {
        info.shape.as_ref()?.iter().map(|dimension| self.size(dimension)).collect()
    }

    /// The main graph's inputs. One error lists everything that is missing.
    pub fn inputs(&mut self, inputs: &[&ValueInfo]) -> Result<Vec<Value>> {
        if let Some(name) = self.options.values.keys().find(|&name| inputs.iter().all(|it| it.name != name)) {
            return Err(Error::bad_input(format!("--value names {name:?}, which is no input")));
        }
        let (mut values, mut symbols, mut shapeless) = (Vec::new(), BTreeSet::new(), Vec::new());
        for input in inputs {
            let element = input.element.ok_or_else(|| {
                Error::bad_input(format!("the input {:?} is not a tensor of a stated type", input.name))
            })?;
            let shape = self.given_for(input)?.or_else(|| self.resolve(input));
            if let Some(shape) = shape.or_else(|| self.shape_of_contents(input)) {
                let sequence = input.is_sequence.then(Sequence::default);
                let value = Value { element, varies: true, sequence, ..Value::default() }.stated(shape);
                let value =
                    value.map_err(|fault| Error::bad_input(format!("tensor {:?} {fault}", input.name)))?;
                values.push(self.filled(input.name, value)?);
                continue;
            }
            let open = input.shape.iter().flatten().filter(|dimension| self.size(dimension).is_none());
            let named = open.map(|it| if let Dimension::Symbol(symbol) = *it { Some(symbol) } else { None });
            match named.collect::<Option<Vec<_>>>().filter(|named| !named.is_empty()) {
                Some(named) => symbols.extend(named.into_iter().flat_map(|symbol| self.to_ask_for(symbol))),
                None => shapeless.push(*input),
            }
        }
        if values.len() == inputs.len() {
            return Ok(values);
        }
        let missing = (symbols.iter().map(|symbol| format!("the dimension {symbol:?}")))
            .chain(shapeless.iter().map(|input| format!("the input {:?}", input.name)));
        let flags = (symbols.iter().map(|symbol| flag("dim", symbol, &["N"])))
            .chain(shapeless.iter().map(|input| self.open_flag(input)));
        let (missing, flags) = (missing.collect::<Vec<_>>().join(", "), flags.collect::<Vec<_>>().join(" "));
        let unused =
            self.unused_dims(inputs.iter().copied()).map(|symbol| format!("; no input has {symbol:?}"));
        let message = format!("there is no size for {missing}{}. Add: {flags}", unused.collect::<String>());
        Err(Error::new(ErrorKind::UnknownShape, message))
    }

    /// The symbols that would fix an open dimension. A name like `batch-size` only looks like a formula,
    /// so a formula's parts count only if they are dimensions of inputs themselves.
    fn to_ask_for<'b>(&self, symbol: &'b str) -> Vec<&'b str> {
        let mut parts = formula::symbols(symbol);
        parts.retain(|part| self.given_size(part).is_none());
        let suffice = !parts.is_empty() && parts.iter().all(|part| self.input_symbols.contains(part));
        if suffice { parts } else { vec![symbol] }
    }

    fn given_for(&mut self, input: &ValueInfo) -> Result<Option<Shape>> {
        self.judge(input.name, Ok(()));
        let (given, Some(declared)) = (self.shape(input.name), &input.shape) else {
            return Ok(self.shape(input.name));
        };
        let differs =
            |(dimension, size): (&Dimension, &Dim)| matches!(dimension, Dimension::Size(own) if own != size);
        match given {
            Some(given) if given.len() != declared.len() || declared.iter().zip(&given).any(differs) => {
                Err(Error::bad_input(format!(
                    "the shape {given:?} does not suit the input {:?}, which takes {}",
                    input.name,
                    self.open_flag(input)
                )))
            }
            given => Ok(given),
        }
    }

    /// An input with the contents that the user gives: all its elements, or one that fills it.
    fn filled(&self, name: &str, input: Value) -> Result<Value> {
        let Some(given) = self.options.values.get(name) else { return Ok(input) };
        let refusal =
            |fault: String| Error::bad_input(format!("--value does not suit the input {name:?}: {fault}"));
        let count = input.count_if_small().filter(|_| input.sequence.is_none());
        let count = count.ok_or_else(|| refusal("it is not a small tensor".into()))?;
        if given.len() != 1 && given.len() != count {
            return Err(refusal(format!("it has {count} elements, not {}", given.len())));
        }
        let is_whole = input.element.is_integer() || input.element == Element::BOOL;
        let element = |&number: &f64| {
            let kept = input.element.convert(number).filter(|&kept| !is_whole || kept == number);
            kept.ok_or_else(|| refusal(format!("its type does not hold {number}")))
        };
        let data = given.iter().cycle().take(count).map(element).collect::<Result<_>>()?;
        Ok(input.with_data(Some(data)))
    }

    /// The shape of a list whose contents are given, where nothing else says how long it is.
    fn shape_of_contents(&self, input: &ValueInfo) -> Option<Shape> {
        let count = self.options.values.get(input.name)?.len();
        input.shape.as_ref().is_none_or(|shape| shape.len() == 1).then(|| vec![count as Dim])
    }

    /// The declared sizes, with `N` for each that is open. `None` if not even their number is declared.
    pub fn open_sizes(&self, declared: &ValueInfo) -> Option<Vec<String>> {
        let size = |dimension| self.size(dimension).map_or("N".into(), |size| size.to_string());
        Some(declared.shape.as_ref()?.iter().map(size).collect())
    }

    fn open_flag(&self, input: &ValueInfo) -> String {
        flag("shape", input.name, &self.open_sizes(input).unwrap_or_else(|| vec![ANY_SIZES.into()]))
    }

    /// Whether the user chose this size for results alone, and so means it as a bound.
    pub fn is_bound(&self, dimension: &Dimension) -> bool {
        matches!(*dimension, Dimension::Symbol(it) if self.options.dims.contains_key(it) && !self.input_symbols.contains(it))
    }

    /// A remark for a model that fails at these sizes: exporters' formulas are sometimes wrong.
    pub fn formula_remark(&self) -> Option<String> {
        let is_computed = |symbol: &&&str| self.given_size(symbol).is_none();
        let mut computed = self.input_symbols.iter().filter(is_computed);
        let (symbol, size) = computed.find_map(|it| Some((it, self.size(&Dimension::Symbol(it))?)))?;
        Some(format!(
            ". The dimension {symbol:?} comes to {size}; {} overrides that",
            flag("dim", symbol, &["N"])
        ))
    }

    /// The symbols given that none of these tensors has.
    pub fn unused_dims<'b>(
        &self,
        declared: impl Iterator<Item = &'b ValueInfo<'b>>,
    ) -> impl Iterator<Item = &'a str> {
        let mut unused: BTreeSet<_> = self.options.dims.keys().map(String::as_str).collect();
        for symbol in symbols_of(declared).collect::<BTreeSet<_>>() {
            for part in formula::symbols(symbol).into_iter().chain([symbol]) {
                unused.remove(part);
            }
        }
        unused.into_iter()
    }

    /// Records that a tensor took the shape given for its name, or why it cannot. Branches may use
    /// the same names, so it is enough that one tensor takes it.
    pub fn judge(&mut self, name: &str, verdict: Result<()>) {
        if let Some((name, _)) = self.options.shapes.get_key_value(name)
            && self.verdicts.get(name.as_str()).is_none_or(Result::is_err)
        {
            self.verdicts.insert(name, verdict);
        }
    }

    /// Refuses a shape that no tensor took.
    pub fn check_shapes(&self) -> Result<()> {
        self.options.shapes.keys().try_for_each(|name| {
            let unknown = || Error::bad_input(format!("--shape names {name:?}, which is no input or result"));
            self.verdicts.get(name.as_str()).cloned().unwrap_or_else(|| Err(unknown()))
        })
    }
}

/// The names of these tensors' dimensions.
fn symbols_of<'a>(tensors: impl Iterator<Item = &'a ValueInfo<'a>>) -> impl Iterator<Item = &'a str> {
    tensors.flat_map(|info| info.shape.iter().flatten()).filter_map(|dimension| match *dimension {
        Dimension::Symbol(symbol) => Some(symbol),
        _ => None,
    })
}
