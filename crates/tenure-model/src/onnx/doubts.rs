//! The shapes that inference left open, and the error or warning that asks the user about them.

use std::collections::{HashMap, HashSet};

use super::flags::flag;
use super::node::Stop;
use super::value::{Shape, hull};
use crate::{Error, ErrorKind};

/// One output whose shape was not inferred.
pub struct Doubt {
    /// The node's label.
    pub node: String,
    pub stop: Stop,
    pub tensor: String,
    /// The largest shape that it can have, if that is known.
    pub worst: Option<Shape>,
    /// The sizes to propose otherwise, with `N` for each that is open.
    pub open: Vec<String>,
    /// The `--value` flags that would settle it.
    pub values: Vec<String>,
    /// The shape that the model declares. Exporters often declare those of the one example that they traced.
    pub declared: Option<Shape>,
    /// That shape is taken as a guess, with a warning.
    pub is_guessed: bool,
}

impl Doubt {
    pub fn is_open(&self) -> bool {
        !self.is_guessed
    }
}

/// A detection model needs many bounds, so where a node has a worst case the walk goes on with
/// that, and one error asks for all of them.
pub fn error(doubts: &[Doubt]) -> Option<Error> {
    let open: Vec<_> = doubts.iter().filter(|doubt| doubt.is_open()).collect();
    let remark = open.iter().find_map(|Doubt { tensor, declared, .. }| {
        Some(format!(
            ". The declared shape of {tensor:?}, {:?}, may be that of one example",
            declared.as_ref()?
        ))
    });
    let message = format!("{}{}. {}", reasons(&open)?, remark.unwrap_or_default(), advice(&open));
    Some(Error::new(ErrorKind::UnknownShape, message))
}

pub fn warning(doubts: &[Doubt]) -> Option<String> {
    let doubts: Vec<_> = doubts.iter().filter(|doubt| doubt.is_guessed).collect();
    let first = doubts.first()?;
    let (tensor, shape) = (&first.tensor, first.declared.as_ref()?);
    let others = match doubts.len() - 1 {
        0 => String::new(),
        more => format!(" (and {more} more likewise)"),
    };
    Some(format!(
        "{tensor:?} is taken at its declared shape {shape:?}{others}, which may be too small: {}. {}",
        reasons(&doubts)?,
        advice(&doubts)
    ))
}

fn reasons(doubts: &[&Doubt]) -> Option<String> {
    let reason = |doubt: &&Doubt| {
        let reason = match &doubt.stop {
            Stop::UnknownOperator => "is an operator whose shapes tenure does not know",
            Stop::DependsOnData => "has a shape that depends on data",
            Stop::DependsOnInputs(_) => "has a shape that depends on an input's contents",
            Stop::UnknownConstant => {
                "has a shape that depends on a constant that is external or not computed"
            }
            Stop::Invalid(fault) => &format!("fails at these bounds: {fault}"),
        };
        format!("the node {} {reason}", doubt.node)
    };
    let mut reasons: Vec<_> = doubts.iter().map(reason).collect();
    reasons.dedup();
    match &reasons[..] {
        [] => None,
        [first, _, .., last] => {
            Some(format!("{first}; {} more nodes need a bound; {last}", reasons.len() - 2))
        }
        few => Some(few.join("; ")),
    }
}

fn advice(doubts: &[&Doubt]) -> String {
    // A flag serves every tensor of its name: those of two branches, or of two calls of a function.
    let mut bounds: HashMap<&str, Option<Shape>> = HashMap::new();
    for doubt in doubts {
        let bound = bounds.entry(&doubt.tensor).or_insert_with(|| doubt.worst.clone());
        *bound = bound.as_ref().zip(doubt.worst.as_ref()).map(|(a, b)| hull(a, b));
    }
    let shape = |doubt: &&Doubt| match bounds.remove(&*doubt.tensor)? {
        Some(worst) => Some(flag("shape", &doubt.tensor, &worst)),
        None => Some(flag("shape", &doubt.tensor, &doubt.open)),
    };
    let shapes = doubts.iter().filter_map(shape).collect::<Vec<_>>().join(" ");
    if doubts.iter().any(|doubt| doubt.values.is_empty()) {
        return format!("Give the largest with: {shapes}");
    }
    let mut seen = HashSet::new();
    let values = doubts.iter().flat_map(|doubt| &doubt.values).filter(|&flag| seen.insert(flag));
    let values = values.cloned().collect::<Vec<_>>().join(" ");
    format!("Give the largest with: {shapes}; or the contents with: {values}")
}
