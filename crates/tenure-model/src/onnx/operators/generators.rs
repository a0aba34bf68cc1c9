//! Operators that make a tensor from settings, or from another's shape.

use super::family::{Family, rule};
use super::operands::{Operands, uncut};
use super::outputs::Outputs;
use crate::graph::Dim;
use crate::onnx::node::{Node, Outcome, axis};
use crate::onnx::size::Size;

pub const FAMILY: Family = Family {
    rules: &[
        rule("Constant", |node| Ok(Outputs::whole(node.stored_value().ok_or("it has no value")?.shape))),
        rule("ConstantOfShape", |node| Ok(Outputs::whole(node.stated_shape(0)?))).taking(1, "value"),
        rule("Range", range).taking(3, "stash_type"),
        rule("OneHot", one_hot).taking(3, "axis"),
        rule("EyeLike", uncut).taking(1, "dtype k"),
        rule("Shape", |node| Ok(Outputs::whole([measured(node)?.len() as Dim]))).taking(1, "end start"),
        rule("Size", |node| node.sizes(0).map(|_| Outputs::default())).taking(1, ""),
        rule("RandomNormal RandomUniform", |node| Ok(Outputs::whole(node.stated_shape(0)?))),
        rule("RandomNormalLike RandomUniformLike", uncut).taking(1, "dtype high low mean scale seed"),
        rule("Bernoulli", uncut),
        rule("Multinomial", |node| {
            Ok(Outputs::whole([node.size(0, 0)?, &node.int("sample_size", 1).into()]))
        }),
    ],
    kernel: |_, _| None,
};

fn range(node: &Operands) -> Outcome<Outputs> {
    let followed = || {
        let [first, end, step] = [0, 1, 2].map(|position| node.followed(position)?.first());
        Some(first?.steps_to(end?, step?.constant()?))
    };
    let of_floats = || -> Outcome<Size> {
        let count = ((node.scalar(1)? - node.scalar(0)?) / node.scalar(2)?).ceil();
        Ok(Dim::from(count as i64).max(0).into())
    };
    Ok(Outputs::whole([followed().map_or_else(of_floats, Ok)?]))
}

fn one_hot(node: &Operands) -> Outcome<Outputs> {
    let mut sizes = node.sizes(0)?.to_vec();
    sizes.insert(axis(node.int("axis", -1), sizes.len() + 1)?, node.number(1)?);
    Ok(Outputs::whole(sizes))
}

/// The dimensions that a `Shape` node gives.
pub fn measured<'a>(node: &'a Node) -> Outcome<&'a [Dim]> {
    let shape = node.shape(0)?;
    let rank = shape.len() as Dim;
    let clamp = |at: Dim| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    Ok(shape.get(clamp(node.int("start", 0))..clamp(node.int("end", rank))).unwrap_or_default())
}
