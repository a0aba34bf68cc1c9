//! A size that is only a bound may be smaller in a run. What is computed from it is a bound too only if
//! it shrinks along with it: `10 - n` and `x[n:]` do not.

use super::node::{Node, Stop};
use super::outputs::Inferred;
use super::value::Value;

/// Forgets what was inferred about an output, if that could be larger below the bounds.
pub fn confine(node: &Node, output: &mut Inferred) {
    let bound = |at: usize| node.optional(at).is_some_and(|input| input.is_bound && input.data.is_some());
    let all = |at: usize, test: fn(f64) -> bool| {
        node.optional(at)
            .and_then(|input| input.data.as_ref())
            .is_some_and(|it| it.iter().all(|&it| test(it)))
    };
    let negative = |at: usize| all(at, |number| number < 0.0);
    let reverses = match node.kind() {
        "Slice" | "Range" => {
            let (start, step) = if node.kind() == "Slice" { (1, 4) } else { (0, 2) };
            if bound(start) && !all(start, |number| number == 0.0) || bound(step) {
                output.stop.get_or_insert(Stop::DependsOnData);
            }
            false
        }
        "Neg" | "Reciprocal" => bound(0),
        "Sub" | "Div" => bound(1),
        // Exporters write `expand` with a list of ones, times -1, that is compared with a shape.
        "Mul" => [(0, 1), (1, 0)].iter().any(|&(a, b)| bound(a) && negative(b) && !all(a, |it| it == 1.0)),
        "Equal" => (bound(0) || bound(1)) && !negative(0) && !negative(1),
        "Mod" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" => bound(0) || bound(1),
        _ => false,
    };
    if reverses {
        output.value = Value { data: None, ..std::mem::take(&mut output.value) };
    }
}
