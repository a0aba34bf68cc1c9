//! Writes the nodes that compute a [`Size`].

use super::scopes::Scopes;
use crate::graph::Dim;
use crate::onnx::element::Element;
use crate::onnx::fit::analysis::Source;
use crate::onnx::size::{Form, Size};

/// The name of a list that holds the size. What is not constant is computed once, in the top scope.
pub fn number(scopes: &mut Scopes, source: &Source, size: &Size) -> String {
    let Some(form) = size.form() else { return scopes.ints(&[size.fitted()]) };
    scopes.in_top(|scopes| {
        scopes.remembered(vec![size.key().to_string()], |scopes| compute(scopes, source, form))
    })
}

/// The name of a list of sizes.
pub fn list(scopes: &mut Scopes, source: &Source, sizes: &[Size]) -> String {
    if let Some(constants) = sizes.iter().map(Size::constant).collect::<Option<Vec<_>>>() {
        return scopes.ints(&constants);
    }
    let numbers: Vec<_> = sizes.iter().map(|size| number(scopes, source, size)).collect();
    scopes.concat(&numbers)
}

fn compute(scopes: &mut Scopes, source: &Source, form: &Form) -> String {
    let mut parts: Vec<_> = form.parts().into_iter().map(|part| number(scopes, source, part)).collect();
    match form {
        &Form::Axis(input, axis) => scopes.size(source.name(input), axis),
        &Form::Element(list, index) => {
            scopes.note_read(list);
            let wide = scopes.cast(source.name(list), Element::INT64);
            let (flat, index) = (scopes.ints(&[-1]), scopes.ints(&[index as Dim]));
            let flat = scopes.apply("Reshape", &[&wide, &flat]);
            scopes.apply("Gather", &[&flat, &index])
        }
        Form::Sum(terms) => {
            let term = |(factors, &times): (&Vec<Size>, &Dim)| {
                let mut factors: Vec<_> = parts.drain(..factors.len()).collect();
                if times != 1 || factors.is_empty() {
                    factors.push(scopes.ints(&[times]));
                }
                factors.into_iter().reduce(|a, b| scopes.apply("Mul", &[&a, &b])).unwrap_or_default()
            };
            let terms: Vec<_> = terms.iter().map(term).collect();
            terms.into_iter().reduce(|a, b| scopes.apply("Add", &[&a, &b])).unwrap_or_default()
        }
        Form::Quotient([_, divisor]) if divisor.is_at_least(1) => {
            scopes.apply("Div", &[&parts[0], &parts[1]])
        }
        Form::Quotient(_) => scopes.divide(&parts[0], &parts[1]),
        Form::Minimum(_) => scopes.minimum(&parts[0], &parts[1]),
        Form::IfZero(_) => scopes.if_equal(&parts[0], 0, &parts[1], &parts[2]),
        Form::Broadcast(_) => {
            parts.into_iter().reduce(|a, b| scopes.if_equal(&a, 1, &b, &a)).unwrap_or_default()
        }
    }
}
