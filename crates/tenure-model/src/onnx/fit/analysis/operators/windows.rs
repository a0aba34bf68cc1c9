//! Operators whose rows depend on their neighbours: convolutions, pools and pads.

use super::axes::{Axis, Operands, Outputs};
use super::kernel::{BLOCK, Kernel, Layout, Layouts, ratio};
use crate::graph::{Dim, product};
use crate::onnx::element::Element;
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

pub fn kernel(node: &Node, output: &[Dim]) -> Option<Kernel> {
    let (input, &channels) = (node.optional(0)?, output.get(1)?);
    let is_image = input.shape.len() == 4 && matches!(input.element, Element::FLOAT | Element::FLOAT16);
    let filter = |position| node.shape(position).ok()?.get(1..).filter(|it| it.len() > 1);
    match node.kind() {
        "Conv" if input.element.is_integer() => integer_convolution(node, 1, output),
        "QLinearConv" => integer_convolution(node, 3, output),
        "Conv" | "FusedConv" => {
            let (depth, groups) = (filter(1)?[0], node.int("group", 1).max(1));
            let input = if groups == 1 && depth < BLOCK { Layout::Plain } else { Layout::Blocked };
            let suits = match (groups, depth) {
                (1, _) => input == Layout::Plain || depth % 4 == 0,
                (_, 1) if channels == groups => channels % 4 == 0,
                _ => depth % BLOCK == 0 && channels / groups % BLOCK == 0,
            };
            let blocked = (is_image && suits).then_some(Layouts::Fixed { input, output: Layout::Blocked });
            Some(Kernel::summing(output, product(filter(1)?)).with_layouts(blocked.unwrap_or_default()))
        }
        // A byte for each term of one sample's sums, where the result has four for each sum.
        "ConvInteger" => {
            let terms = product(filter(1)?);
            Some(Kernel::summing(output, terms).with_scratch([ratio(terms, 4 * channels * output[0])]))
        }
        // One sample's products, before they are added up.
        "ConvTranspose" => {
            let products = product(&[product(input.shape.get(2..)?), product(filter(1)?)]);
            let kernel = Kernel::summing(&input.shape, product(filter(1)?));
            Some(Kernel { packed: Some(1), ..kernel }.with_scratch([ratio(products, product(output))]))
        }
        "MaxPool" | "AveragePool" if is_image && channels % BLOCK == 0 => Some(
            Kernel::default()
                .with_layouts(Layouts::Fixed { input: Layout::Blocked, output: Layout::Blocked }),
        ),
        kind if kind.ends_with("Pool") && input.element.is_integer() => {
            Some(Kernel::default().with_layouts(Layouts::Kept))
        }
        _ => None,
    }
}

/// Its scratch is for one sample at a time.
fn integer_convolution(node: &Node, position: usize, output: &[Dim]) -> Option<Kernel> {
    let (weights, groups) = (node.optional(position)?, node.int("group", 1));
    let [channels, depth, ref sides @ ..] = weights.shape[..] else { return None };
    let (taps, is_depthwise) = (product(sides), depth == 1 && groups == channels);
    let has_zero_point = node.data(5).is_ok_and(|points| points.iter().any(|&it| it != 0.0));
    let is_direct = weights.element == Element::INT8
        && !has_zero_point
        && if is_depthwise { channels % 16 == 0 } else { groups == 1 && depth % 4 == 0 && channels % 8 == 0 };
    let is_pointwise = taps == 1 && node.shape(0).ok()?.get(2..) == output.get(2..);
    // For each place: the sums in 32 bits, and a pointer to each of its inputs or else a copy of them.
    let sums = if is_direct { 0 } else { 4 * channels };
    let inputs = if is_pointwise {
        0
    } else {
        product(&[taps, if is_direct || is_depthwise { 8 } else { depth * groups }])
    };
    Some(Kernel {
        scratch: [sums, inputs].map(|bytes| ratio(bytes, channels * output[0])).into(),
        layouts: Layouts::Fixed { input: Layout::ChannelsLast, output: Layout::ChannelsLast },
        packed: Some(position),
        ..Kernel::summing(output, product(&[taps, depth]))
    })
}
