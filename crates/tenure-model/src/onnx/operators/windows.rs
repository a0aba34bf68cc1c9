//! Operators whose rows depend on their neighbours: convolutions, pools and pads. An image is laid out as
//! batch, channels and then its *sides*, unless the operator has its channels last.

use super::family::{Family, rule};
use super::kernel::{BLOCK, Kernel, Layout, Layouts, ratio};
use super::operands::{Operands, fixed, uncut};
use super::outputs::{Axis, Outputs};
use crate::graph::{Dim, product};
use crate::onnx::element::Element;
use crate::onnx::node::{Node, Outcome, axes};
use crate::onnx::size::Size;
use crate::splitting::Window;

/// The attributes of every window, and these.
macro_rules! window_and {
    ($others:literal) => {
        concat!("auto_pad dilations kernel_shape pads strides ", $others)
    };
}

pub const FAMILY: Family = Family {
    rules: &[
        rule("Conv", convolution).taking(3, window_and!("group")),
        rule("ms.FusedConv", convolution).taking(4, window_and!("group activation activation_params")),
        rule("DeformConv blocked.Conv", convolution),
        rule("ConvInteger", |node| quantised_convolution(node, 1)).taking(4, window_and!("group")),
        rule("QLinearConv ms.QLinearConv", |node| quantised_convolution(node, 3))
            .taking(9, window_and!("group channels_last")),
        rule("ConvTranspose", transposed).taking(3, window_and!("group output_padding output_shape")),
        rule("CausalConvWithState", causal),
        rule("AveragePool", pool).taking(1, window_and!("ceil_mode count_include_pad")),
        rule("LpPool", pool).taking(1, window_and!("ceil_mode p")),
        rule("MaxPool ms.NhwcMaxPool", pool).taking(1, window_and!("ceil_mode storage_order")),
        rule("ms.QLinearAveragePool", pool)
            .taking(5, window_and!("ceil_mode channels_last count_include_pad")),
        rule("ms.MaxpoolWithMask blocked.AveragePool blocked.MaxPool", pool),
        rule("MaxUnpool", unpool),
        rule("Pad", pad).taking(4, "mode"),
        rule("ms.Pad", pad),
    ],
    kernel,
};

fn convolution(node: &Operands) -> Outcome<Outputs> {
    let filters = node.along(node.size(1, 0)?, [(1, 0), (2, 0)]).cuttable_if(node.int("group", 1) == 1);
    // A fourth input is added to the result.
    Ok(image(node, filters, &sides(node, &filter(node, 1)?)?, sliding)?.cuttable_if(node.lacks([3])))
}

fn quantised_convolution(node: &Operands, weights: usize) -> Outcome<Outputs> {
    image(node, Axis::whole(node.size(weights, 0)?), &sides(node, &filter(node, weights)?)?, sliding)
}

fn transposed(node: &Operands) -> Outcome<Outputs> {
    let (sides, channels) = (sides(node, &filter(node, 1)?)?, node.size(1, 1)? * node.int("group", 1));
    let mut outputs = image(node, Axis::whole(channels), &sides, spreading)?;
    let stated = node.ints("output_shape").unwrap_or_default();
    for (axis, &size) in outputs.axes[2..].iter_mut().rev().zip(stated.iter().rev()) {
        *axis = Axis::whole(size);
    }
    let leaves_gaps = sides.iter().any(|side| side.padding.is_none() && side.reach < side.stride);
    if stated.is_empty() && !leaves_gaps { Ok(outputs) } else { node.at_fixed_sizes(outputs) }
}

/// Its second output is the history that the next call needs.
fn causal(node: &Operands) -> Outcome<Outputs> {
    let ([batch, channels, _], outputs) = (node.sized(0)?, uncut(node)?);
    let history = (node.size(1, 2)? - 1) * node.int("dilation", 1);
    Ok(outputs.with_others([vec![batch.clone(), channels.clone(), history]]))
}

fn pool(node: &Operands) -> Outcome<Outputs> {
    let sides = sides(node, &node.ints("kernel_shape").ok_or("it has no kernel_shape")?)?;
    let channels = node.same(if has_channels_last(node) { sides.len() + 1 } else { 1 })?;
    let channels = channels.cuttable_if(!may_depend_on_kernel(node, node.sizes(0)?));
    // A second output has positions in the whole input.
    Ok(image(node, channels, &sides, sliding)?.cuttable_if(node.has_one_output()).twice())
}

fn unpool(node: &Operands) -> Outcome<Outputs> {
    if !node.lacks([2]) {
        return Ok(Outputs::whole(node.stated_shape(2)?));
    }
    let sides = sides(node, &node.ints("kernel_shape").ok_or("it has no kernel_shape")?)?;
    image(node, node.same(1)?, &sides, spreading)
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

/// The sides of the weights at this position.
fn filter(node: &Operands, position: usize) -> Outcome<Vec<Dim>> {
    node.sizes(position)?.iter().skip(2).map(fixed).collect()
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

/// An attribute with `count` numbers, each from `least` to 2³².
fn per_axis(node: &Node, name: &str, count: usize, least: Dim) -> Outcome<Vec<Dim>> {
    let list = node.ints(name).filter(|list| !list.is_empty()).unwrap_or_else(|| vec![least.max(0); count]);
    if list.len() != count || list.iter().any(|number| !(least..1 << 32).contains(number)) {
        return Err(format!("its {name} do not suit its input").into());
    }
    Ok(list)
}

fn sides(node: &Node, kernel: &[Dim]) -> Outcome<Vec<Side>> {
    let count = kernel.len();
    if count + 2 != node.shape(0)?.len() || kernel.iter().any(|size| !(1..1 << 32).contains(size)) {
        return Err("its kernel does not suit its input".into());
    }
    let (strides, dilations) = (per_axis(node, "strides", count, 1)?, per_axis(node, "dilations", count, 1)?);
    let output_padding = per_axis(node, "output_padding", count, 0)?;
    let pads = match node.text("auto_pad") {
        "" | "NOTSET" => Some(per_axis(node, "pads", 2 * count, -1 << 32)?),
        "VALID" => Some(vec![0; 2 * count]),
        "SAME_UPPER" | "SAME_LOWER" => None,
        other => return Err(format!("its auto_pad is {other:?}").into()),
    };
    let side = |at: usize| Side {
        reach: (kernel[at] - 1) * dilations[at] + 1,
        stride: strides[at],
        padding: pads.as_ref().map(|pads| [pads[at], pads[count + at]]),
        rounds_up: node.int("ceil_mode", 0) != 0,
        output_padding: output_padding[at],
    };
    Ok((0..count).map(side).collect())
}

/// `moved` gives the size of the output along a side, and how its rows follow from the input's.
fn image(
    node: &Operands,
    channels: Axis,
    sides: &[Side],
    moved: fn(&Side, &Size) -> (Size, Window),
) -> Outcome<Outputs> {
    let (input, first) = (node.sizes(0)?, if has_channels_last(node) { 1 } else { 2 });
    let axis = |(at, side): (usize, &Side)| {
        let (size, window) = moved(side, &input[at]);
        Axis::through(size, at, window).cuttable_if(side.padding.iter().flatten().all(|&it| it >= 0))
    };
    let mut outputs: Outputs = [node.same(0)?].into_iter().chain((first..).zip(sides).map(axis)).collect();
    outputs.axes.insert(if has_channels_last(node) { sides.len() + 1 } else { 1 }, channels);
    Ok(outputs)
}

/// The window's padding is the most that any size of input can have.
fn sliding(&Side { reach, stride, padding, rounds_up, .. }: &Side, size: &Size) -> (Size, Window) {
    let Some([front, back]) = padding else {
        return ((size + (stride - 1)) / stride, Window::sliding(stride, [reach / 2; 2]));
    };
    let overhang = if rounds_up { stride - 1 } else { 0 };
    let room = size + (front + back - reach);
    let mut places = if rounds_up { (room + (2 * stride - 1)) / stride } else { room / stride + 1 };
    if rounds_up && back + stride > reach {
        // A last window that would start in the padding is dropped.
        places = (size + (front - 1) - (&places - 1) * stride).if_negative(&places - 1, &places);
    }
    (places, Window::sliding(stride, [front, back + overhang]))
}

fn spreading(&Side { reach, stride, padding, output_padding, .. }: &Side, size: &Size) -> (Size, Window) {
    let beyond = reach - stride + output_padding;
    let Some([front, back]) = padding else {
        return (size * stride + beyond.min(0), Window::spreading(stride, [reach; 2]));
    };
    (
        size * stride + (beyond - front - back),
        Window::spreading(stride, [reach - stride - front, beyond - back]),
    )
}

/// What a `Pad` adds before and after each axis.
pub fn padding(node: &Operands) -> Outcome<Vec<[Size; 2]>> {
    let rank = node.rank(0)?;
    let pads = node.listed(if node.opset < 2 && node.is_standard() { "paddings" } else { "pads" }, 1)?;
    let listed = node.list("axes", 3)?.map_or(Ok((0..rank).collect()), |listed| axes(&listed, rank))?;
    if pads.len() != 2 * listed.len() {
        return Err("it needs two pads for each axis".into());
    }
    let mut padding = vec![[0.into(), 0.into()]; rank];
    for (index, &at) in listed.iter().enumerate() {
        padding[at] = [pads[index].clone(), pads[listed.len() + index].clone()];
    }
    Ok(padding)
}

fn pad(node: &Operands) -> Outcome<Outputs> {
    let input = node.sizes(0)?;
    let axis = |(at, [front, back]): (usize, [Size; 2])| {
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
        window.map_or(Axis::whole(&size), |window| Axis::through(size, at, window))
    };
    Ok(padding(node)?.into_iter().enumerate().map(axis).collect())
}

fn kernel(node: &Node, output: &[Dim]) -> Option<Kernel> {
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
