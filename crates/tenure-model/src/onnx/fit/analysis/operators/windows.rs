//! Operators whose rows depend on their neighbours: convolutions, pools and pads.

use super::axes::{Axis, Operands, Outputs};
use crate::graph::Dim;
use crate::onnx::fit::analysis::size::Size;
use crate::onnx::node::{self, Node};
use crate::splitting::Window;

pub fn describe(node: &Operands) -> Option<Outputs> {
    let input = node.sizes(0)?;
    let kernel_of =
        |weights| node.sizes(weights)?.get(2..)?.iter().map(Size::constant).collect::<Option<Vec<_>>>();
    match node.kind() {
        "Conv" | "FusedConv" => {
            let filters =
                node.along(node.size((1, 0))?, [(1, 0), (2, 0)]).cuttable_if(node.int("group", 1) == 1);
            let outputs = image(node, filters, &kernel_of(1)?, sliding)?;
            // A fourth input is added to the result.
            Some(if node.lacks([3]) { outputs } else { outputs.first().into_iter().collect() })
        }
        "ConvInteger" => image(node, Axis::whole(node.size((1, 0))?), &kernel_of(1)?, sliding),
        "QLinearConv" => image(node, Axis::whole(node.size((3, 0))?), &kernel_of(3)?, sliding),
        "MaxPool" | "AveragePool" | "LpPool" | "NhwcMaxPool" | "QLinearAveragePool" => {
            let channels =
                node.same(if has_channels_last(node) { input.len().checked_sub(1)? } else { 1 })?;
            let channels = channels.cuttable_if(!may_depend_on_kernel(node, input));
            let outputs = image(node, channels, &node.ints("kernel_shape")?, sliding)?;
            // A second output has positions in the whole input.
            let has_indices = !node.has_one_output();
            let others = vec![outputs.first()];
            Some(Outputs {
                others,
                ..outputs.axes.into_iter().map(|it| it.cuttable_if(!has_indices)).collect()
            })
        }
        "ConvTranspose" if node.attribute("output_shape").is_none() => {
            image(node, Axis::whole(node.size((1, 1))? * node.int("group", 1)), &kernel_of(1)?, spreading)
        }
        "DepthToSpace" | "SpaceToDepth" => {
            let ([_, channels, _, _], block) = (input, node.count("blocksize").ok()?) else { return None };
            let (stride, spread) = if node.kind() == "DepthToSpace" { (1, block) } else { (block, 1) };
            let side =
                |at: usize| Axis::through(&input[at] * spread / stride, at, Window::ratio(stride, spread));
            let channels = Axis::whole(channels * stride * stride / (spread * spread));
            Some([node.same(0)?, channels, side(2), side(3)].into_iter().collect())
        }
        "Pad" => pad(node, input),
        _ => None,
    }
}

/// Whether ONNX Runtime gives the node other sizes or values than the specification does, or its
/// kernels disagree among themselves.
pub fn departs_from_specification(node: &Node) -> bool {
    let list = |name| node.ints(name).unwrap_or_default();
    let has = |name, usual: Dim| list(name).iter().any(|&it| it != usual);
    // Such a pool's padding can be negative.
    let skips_rows = node.kind().contains("Pool")
        && list("kernel_shape").iter().zip(list("strides")).any(|(&kernel, stride)| kernel < stride);
    let is_same = node.text("auto_pad").starts_with("SAME");
    is_same && (has("dilations", 1) || has("output_padding", 0) || skips_rows) || may_drop_a_window(node)
}

/// A pool that rounds up drops a last window that starts in the padding, but shape inference counts that window.
fn may_drop_a_window(node: &Node) -> bool {
    let kernel = node.ints("kernel_shape").unwrap_or_default();
    let get =
        |name, at: usize, usual| node.ints(name).and_then(|list| list.get(at).copied()).unwrap_or(usual);
    let starts_outside = |at: usize| {
        let reach = (kernel[at] - 1).saturating_mul(get("dilations", at, 1)) + 1;
        get("pads", kernel.len() + at, 0) + get("strides", at, 1) > reach
    };
    node.int("ceil_mode", 0) != 0 && (0..kernel.len()).any(starts_outside)
}

/// A strided average over an image smaller than its window still has one row. The runtime's kernels count
/// that row's padding differently, and the number of channels decides which of them runs.
fn may_depend_on_kernel(node: &Node, input: &[Size]) -> bool {
    node.int("count_include_pad", 0) != 0
        && node.ints("strides").unwrap_or_default().iter().any(|&stride| stride > 1)
        && input.iter().skip(2).any(|size| size.constant().is_none())
}

fn has_channels_last(node: &Node) -> bool {
    node.int("channels_last", 0) != 0 || node.kind().starts_with("Nhwc")
}

/// A kernel along one side of an image.
struct Side {
    /// With its dilation.
    reach: Dim,
    stride: Dim,
    /// `None` if it depends on the input's size.
    padding: Option<[Dim; 2]>,
    rounds_up: bool,
    output_padding: Dim,
}

type Filter = fn(&Side, &Size) -> Option<(Size, Window)>;

fn image(node: &Operands, channels: Axis, kernel: &[Dim], filter: Filter) -> Option<Outputs> {
    let first = if has_channels_last(node) { 1 } else { 2 };
    let get = |name, at: usize, usual| node.ints(name).map_or(Some(usual), |list| list.get(at).copied());
    let side = |at: usize| {
        let side = Side {
            reach: (kernel[at] - 1).checked_mul(get("dilations", at, 1)?)? + 1,
            stride: get("strides", at, 1)?,
            padding: match node.text("auto_pad") {
                "" | "NOTSET" => Some([get("pads", at, 0)?, get("pads", kernel.len() + at, 0)?]),
                "VALID" => Some([0; 2]),
                "SAME_UPPER" | "SAME_LOWER" => None,
                _ => return None,
            },
            rounds_up: node.int("ceil_mode", 0) != 0,
            output_padding: get("output_padding", at, 0)?,
        };
        let (size, window) = filter(&side, node.size((0, first + at))?)?;
        Some(
            Axis::through(size, first + at, window)
                .cuttable_if(side.padding.iter().flatten().all(|&it| it >= 0)),
        )
    };
    let mut outputs: Outputs =
        [node.same(0)].into_iter().chain((0..kernel.len()).map(side)).collect::<Option<_>>()?;
    outputs.axes.insert(if has_channels_last(node) { kernel.len() + 1 } else { 1 }, channels);
    Some(outputs)
}

/// The window's padding is the most that any size of input can have.
fn sliding(&Side { reach, stride, padding, rounds_up, .. }: &Side, size: &Size) -> Option<(Size, Window)> {
    let Some([front, back]) = padding else {
        return Some(((size + (stride - 1)) / stride, Window::sliding(stride, [reach / 2; 2])));
    };
    let overhang = if rounds_up { stride - 1 } else { 0 };
    let room = size + (front + back - reach);
    let places = if rounds_up { (room + (2 * stride - 1)) / stride } else { room / stride + 1 };
    Some((places, Window::sliding(stride, [front, back + overhang])))
}

fn spreading(
    &Side { reach, stride, padding, output_padding, .. }: &Side,
    size: &Size,
) -> Option<(Size, Window)> {
    let Some([front, back]) = padding else {
        return (reach >= stride).then(|| (size * stride, Window::spreading(stride, [reach; 2])));
    };
    let beyond = reach - stride + output_padding - front - back;
    Some((size * stride + beyond, Window::spreading(stride, [reach - stride - front, beyond + front])))
}

fn pad(node: &Operands, input: &[Size]) -> Option<Outputs> {
    let listed = node.list("axes", 3).ok()?.unwrap_or_else(|| (0..input.len() as Dim).collect());
    let (pads, mut outputs) = (node.numbers(1)?, node.like_first(|_| true)?);
    for (index, at) in node::axes(&listed, input.len()).ok()?.into_iter().enumerate() {
        let (front, back) = (pads.get(index)?, pads.get(listed.len() + index)?);
        let window = match (node.text("mode"), front.constant().zip(back.constant())) {
            ("" | "constant" | "edge" | "reflect" | "wrap", Some((0, 0))) => Some(Window::POINTWISE),
            ("" | "constant", Some((front @ 0.., back @ 0..))) => Some(Window::sliding(1, [front, back])),
            // The rows that are repeated must be there, and be right.
            ("edge" | "reflect", Some((front @ 0.., back @ 0..))) => {
                let repeated = front.max(back);
                Some(Window { least_rows: repeated + 1, ..Window::sliding(1, [front + back + repeated; 2]) })
            }
            _ => None,
        };
        let size = &input[at] + front + back;
        outputs.axes[at] = window.map_or(Axis::whole(&size), |window| Axis::through(size, at, window));
    }
    Some(outputs)
}
