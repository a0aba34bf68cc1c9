//! The rules of operators whose rows depend on their neighbours.

use crate::graph::Dim;
use crate::onnx::node::{self, Node};
use crate::splitting::{Rule, Window};

pub fn rules(node: &Node, input: &[Dim], outputs: &[&[Dim]]) -> Option<Vec<Rule>> {
    let &[output] = outputs else { return None };
    let along = |axis, window| Rule::of_first(axis, axis, window);
    let (batch, channels) = (along(0, Window::POINTWISE), along(1, Window::POINTWISE));
    let first_side =
        if node.int("channels_last", 0) == 0 && !node.kind().starts_with("Nhwc") { 2 } else { 1 };
    let sides = |window: &dyn Fn(usize) -> Option<Window>| {
        let sides = (0..input.len().saturating_sub(2))
            .filter_map(|side| Some(along(first_side + side, window(side)?)));
        [batch.clone()].into_iter().chain(sides).collect::<Vec<_>>()
    };
    let filtered = |kernel: Option<&[Dim]>| sides(&|side| sliding(node, kernel?, side));
    let weights = |position| node.shape(position).ok()?.get(2..);
    Some(match (node.proto.domain, node.kind()) {
        ("", "Conv") | ("com.microsoft", "FusedConv") if node.optional(3).is_none() => {
            let filters = Rule { inputs: vec![None, Some(0), Some(0)], ..channels };
            filtered(weights(1)).into_iter().chain((node.int("group", 1) == 1).then_some(filters)).collect()
        }
        ("", "ConvInteger") => filtered(weights(1)),
        ("" | "com.microsoft", "QLinearConv") => filtered(weights(3)),
        ("", "MaxPool" | "AveragePool" | "LpPool") => {
            [filtered(node.ints("kernel_shape").as_deref()), vec![channels]].concat()
        }
        ("com.microsoft", "NhwcMaxPool" | "QLinearAveragePool") => {
            filtered(node.ints("kernel_shape").as_deref())
        }
        ("", "ConvTranspose") if node.attribute("output_shape").is_none() => {
            sides(&|side| transposed(node, weights(1)?, side, [input, output]))
        }
        ("", "DepthToSpace") => sides(&|_| Some(Window::ratio(1, node.maybe_int("blocksize")?))),
        ("", "SpaceToDepth") => sides(&|_| Some(Window::ratio(node.maybe_int("blocksize")?, 1))),
        ("", "Resize") => {
            let factors = resize_factors(node, input, output)?;
            factors
                .into_iter()
                .enumerate()
                .filter_map(|(axis, factor)| Some(along(axis, enlargement(node, factor?)?)))
                .collect()
        }
        ("", "Pad") if node.optional(3).is_none() => {
            let pads = node.list("pads", 1).ok()??;
            let window =
                |axis: usize| match (node.text("mode"), [*pads.get(axis)?, *pads.get(input.len() + axis)?]) {
                    (_, [0, 0]) => Some(Window::POINTWISE),
                    (_, [front, back]) if front.min(back) < 0 => None,
                    ("" | "constant", padding) => Some(Window::sliding(1, padding)),
                    // The rows that are repeated must be right too.
                    ("edge" | "reflect", [front, back]) => Some(Window::sliding(1, [2 * front.max(back); 2])),
                    _ => None,
                };
            (0..input.len()).filter_map(|axis| Some(along(axis, window(axis)?))).collect()
        }
        _ => return None,
    })
}

/// A kernel's stride, extent and stated padding along one side.
fn geometry(node: &Node, kernel: &[Dim], side: usize) -> Option<(Dim, Dim, [Dim; 2])> {
    let get = |name, at: usize, default| node.ints(name).map_or(Some(default), |list| list.get(at).copied());
    let extent = (kernel.get(side)? - 1).checked_mul(get("dilations", side, 1)?)? + 1;
    Some((get("strides", side, 1)?, extent, [get("pads", side, 0)?, get("pads", kernel.len() + side, 0)?]))
}

/// The padding is the most that any size of input can have.
fn sliding(node: &Node, kernel: &[Dim], side: usize) -> Option<Window> {
    let (stride, extent, [front, back]) = geometry(node, kernel, side)?;
    let overhang = if node.int("ceil_mode", 0) == 0 { 0 } else { stride - 1 };
    match node.text("auto_pad") {
        "SAME_UPPER" | "SAME_LOWER" => Some(Window::sliding(stride, [extent / 2; 2])),
        _ => (front.min(back) >= 0).then(|| Window::sliding(stride, [front, back + overhang])),
    }
}

fn transposed(node: &Node, kernel: &[Dim], side: usize, [input, output]: [&[Dim]; 2]) -> Option<Window> {
    let (stride, extent, [front, _]) = geometry(node, kernel, side)?;
    let beyond = output[2 + side] - input[2 + side].checked_mul(stride)?;
    let is_stated = !node.text("auto_pad").starts_with("SAME");
    Some(Window::spreading(
        stride,
        if is_stated { [extent - stride - front, beyond + front] } else { [extent; 2] },
    ))
}

/// By axis, the whole number that its size is multiplied by. Where sizes are stated, a piece is given
/// scales instead, so every axis must have one.
fn resize_factors(node: &Node, input: &[Dim], output: &[Dim]) -> Option<Vec<Option<Dim>>> {
    let whole = |axis: usize| {
        output[axis].checked_div(input[axis]).filter(|factor| factor * input[axis] == output[axis])
    };
    if node.optional(3).is_some() {
        let factors = (0..input.len()).map(|axis| whole(axis).map(Some)).collect::<Option<_>>();
        return factors.filter(|_| matches!(node.text("keep_aspect_ratio_policy"), "" | "stretch"));
    }
    let mut scales = vec![1.0; input.len()];
    resized_axes(node, input.len())?
        .into_iter()
        .zip(node.data(2).ok()?)
        .for_each(|(axis, &scale)| scales[axis] = scale);
    Some((0..input.len()).map(|axis| whole(axis).filter(|&factor| factor as f64 == scales[axis])).collect())
}

pub fn resized_axes(node: &Node, rank: usize) -> Option<Vec<usize>> {
    node.ints("axes").map_or_else(|| Some((0..rank).collect()), |axes| node::axes(&axes, rank).ok())
}

fn enlargement(node: &Node, factor: Dim) -> Option<Window> {
    let rows =
        match (node.text("coordinate_transformation_mode"), node.text("mode"), node.text("nearest_mode")) {
            ("tf_crop_and_resize" | "tf_half_pixel_for_nn", ..) => return None,
            _ if factor == 1 => return Some(Window::POINTWISE),
            ("align_corners", ..) => return None,
            ("asymmetric", "" | "nearest", "floor") => 0,
            (_, "cubic", _) => 2,
            _ => 1,
        };
    Some(Window::spreading(factor, [rows * factor; 2]))
}
