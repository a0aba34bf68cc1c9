//! The copies into and out of ONNX Runtime's blocked layout, in a model that it has optimised and saved.

use super::family::{BLOCKED_DOMAIN, Family, rule};
use super::operands::Operands;
use super::outputs::Outputs;
use crate::graph::Dim;
use crate::onnx::node::Outcome;
use crate::onnx::proto::GraphProto;

pub const FAMILY: Family = Family {
    rules: &[
        rule("blocked.ReorderInput", reorder_input),
        rule("blocked.ReorderOutput", reorder_output),
        rule("blocked.Upsample", upsample),
    ],
    kernel: |_, _| None,
};

/// It gets its channels unpadded: see [`pad_channels`].
fn reorder_input(node: &Operands) -> Outcome<Outputs> {
    let mut sizes = node.sized::<4>(0)?.clone();
    sizes[1..].rotate_right(usize::from(node.int("channels_last", 0) != 0));
    Ok(Outputs::whole(sizes))
}

fn reorder_output(node: &Operands) -> Outcome<Outputs> {
    let mut sizes = node.sized::<4>(0)?.clone();
    sizes[1] = node.count("channels")?.into();
    sizes[1..].rotate_left(usize::from(node.int("channels_last", 0) != 0));
    Ok(Outputs::whole(sizes))
}

fn upsample(node: &Operands) -> Outcome<Outputs> {
    let scales = node.ints("scales").filter(|scales| scales.len() == 4).ok_or("it needs 4 scales")?;
    Ok(Outputs::whole(node.sized::<4>(0)?.iter().zip(scales).map(|(size, scale)| size * scale)))
}

/// Pads the channels of a `ReorderInput`'s output. The file does not state the block of the processor
/// that it was saved for, but a convolution that reads the output has weights padded alike, and
/// for other readers the optimiser takes only whole blocks.
pub fn pad_channels(
    graph: &GraphProto,
    output: &str,
    shape: &mut [Dim],
    channels_of: impl Fn(&str) -> Option<Dim>,
) {
    let convolutions = graph.nodes.iter().filter(|it| it.domain == BLOCKED_DOMAIN && it.kind == "Conv");
    for reader in convolutions.filter(|it| it.inputs.first() == Some(&output)) {
        let group = reader.attributes.iter().find(|it| it.name == "group").and_then(|it| it.ints.first());
        let each = reader.inputs.get(1).and_then(|weights| channels_of(weights)).unwrap_or(0);
        if let Some(channels) = shape.get_mut(1) {
            *channels = (each * Dim::from(*group.unwrap_or(&1))).max(*channels);
        }
    }
}
