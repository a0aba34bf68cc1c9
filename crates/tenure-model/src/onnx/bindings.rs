//! The sizes that the user gives, and the errors that ask for them.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::proto::{Dimension, GraphProto, ValueInfo};
use super::value::{Shape, Value};
use crate::error::Result;
use crate::graph::Dim;
use crate::{Error, ErrorKind, Options};

pub struct Bindings<'a> {
    options: &'a Options,
    /// Symbols that the inputs' given shapes fix. `None` where those disagree.
    implied: HashMap<&'a str, Option<Dim>>,
    used_shapes: HashSet<&'a str>,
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
        Self { options, implied, used_shapes: HashSet::new() }
    }

    /// The shape given for a tensor.
    pub fn shape(&mut self, name: &str) -> Option<Shape> {
        let (name, shape) = self.options.shapes.get_key_value(name)?;
        self.used_shapes.insert(name);
        Some(shape.iter().map(|&size| size.into()).collect())
    }

    fn size(&self, dimension: &Dimension) -> Option<Dim> {
        match *dimension {
            Dimension::Size(size) => Some(size),
            Dimension::Symbol(symbol) => self
                .options
                .dims
                .get(symbol)
                .map(|&size| size.into())
                .or(*self.implied.get(symbol).unwrap_or(&None)),
            Dimension::Unnamed => None,
        }
    }

    /// The declared shape, if all its symbols have sizes.
    pub fn resolve(&self, info: &ValueInfo) -> Option<Shape> {
        info.shape.as_ref()?.iter().map(|dimension| self.size(dimension)).collect()
    }

    /// The main graph's inputs. One error lists everything that is missing.
    pub fn inputs(&mut self, inputs: &[&ValueInfo]) -> Result<Vec<Value>> {
        let (mut values, mut symbols, mut shapeless) = (Vec::new(), BTreeSet::new(), Vec::new());
        for input in inputs {
            let element = input.element.ok_or_else(|| {
                Error::bad_input(format!("the input {:?} is not a tensor of a stated type", input.name))
            })?;
            if let Some(shape) = self.given_for(input)?.or_else(|| self.resolve(input)) {
                values.push(Value { varies: true, ..Value::new(element, shape) });
                continue;
            }
            let open = input.shape.iter().flatten().filter(|dimension| self.size(dimension).is_none());
            let named = open.map(|it| if let Dimension::Symbol(symbol) = *it { Some(symbol) } else { None });
            match named.collect::<Option<Vec<_>>>().filter(|named| !named.is_empty()) {
                Some(named) => symbols.extend(named),
                None => shapeless.push(*input),
            }
        }
        if values.len() == inputs.len() {
            return Ok(values);
        }
        let missing = (symbols.iter().map(|symbol| format!("the dimension {symbol:?}")))
            .chain(shapeless.iter().map(|input| format!("the input {:?}", input.name)));
        let flags = (symbols.iter().map(|symbol| format!("--dim {}", shell_word(&format!("{symbol}=N")))))
            .chain(shapeless.iter().map(|input| self.open_flag(input.name, Some(input))));
        let (missing, flags) = (missing.collect::<Vec<_>>().join(", "), flags.collect::<Vec<_>>().join(" "));
        let unused =
            self.unused_dims(inputs.iter().copied()).map(|symbol| format!("; no input has {symbol:?}"));
        let message = format!("there is no size for {missing}{}. Add: {flags}", unused.collect::<String>());
        Err(Error::new(ErrorKind::UnknownShape, message))
    }

    fn given_for(&mut self, input: &ValueInfo) -> Result<Option<Shape>> {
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
                    self.open_flag(input.name, Some(input))
                )))
            }
            given => Ok(given),
        }
    }

    /// The flag to type, with `N` for each size that is open.
    pub fn open_flag(&self, name: &str, declared: Option<&ValueInfo>) -> String {
        let size = |dimension| self.size(dimension).map_or("N".into(), |size| size.to_string());
        let sizes =
            declared.and_then(|info| info.shape.as_ref()).map(|shape| shape.iter().map(size).collect());
        let sizes: Vec<String> = sizes.unwrap_or_else(|| vec!["N,N,...".into()]);
        shape_flag(name, &sizes)
    }

    /// The symbols given that none of these tensors has.
    pub fn unused_dims<'b>(
        &self,
        declared: impl Iterator<Item = &'b ValueInfo<'b>>,
    ) -> impl Iterator<Item = &'a str> {
        let mut unused: BTreeSet<_> = self.options.dims.keys().map(String::as_str).collect();
        for dimension in declared.flat_map(|info| info.shape.iter().flatten()) {
            if let Dimension::Symbol(symbol) = *dimension {
                unused.remove(symbol);
            }
        }
        unused.into_iter()
    }

    /// Refuses a shape for a name that the walk never met.
    pub fn check_names(&self) -> Result<()> {
        match self.options.shapes.keys().find(|name| !self.used_shapes.contains(name.as_str())) {
            Some(name) => {
                Err(Error::bad_input(format!("--shape names {name:?}, which is no input or result")))
            }
            None => Ok(()),
        }
    }
}

pub fn shape_flag(name: &str, sizes: &[impl ToString]) -> String {
    let sizes: Vec<_> = sizes.iter().map(ToString::to_string).collect();
    format!("--shape {}", shell_word(&format!("{name}={}", sizes.join(","))))
}

/// Text that a shell takes as one word, and that cannot steer a terminal.
fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "_-=,./:".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''").replace(char::is_control, "\u{fffd}"))
}
