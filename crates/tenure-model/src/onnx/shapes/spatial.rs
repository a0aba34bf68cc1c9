//! Operators on images, laid out as batch, channels, and then the spatial axes.

use crate::graph::{Dim, product};
use crate::onnx::node::{Node, Outcome, axes};
use crate::onnx::value::Shape;

/// A sliding window along one axis.
struct Window {
    /// The input's size.
    size: Dim,
    /// The kernel's size with its dilation.
    reach: Dim,
    stride: Dim,
    before: Dim,
    after: Dim,
}

/// An attribute with `count` numbers, each from `least` to 2³².
fn per_axis(node: &Node, name: &str, count: usize, least: Dim) -> Outcome<Shape> {
    let list = node.ints(name).filter(|list| !list.is_empty()).unwrap_or_else(|| vec![least.max(0); count]);
    if list.len() != count || list.iter().any(|number| !(least..1 << 32).contains(number)) {
        return Err(format!("its {name} do not suit its input").into());
    }
    Ok(list)
}

fn spatial<'a>(node: &'a Node, input: usize) -> Outcome<&'a [Dim]> {
    Ok(node.shape(input)?.get(2..).ok_or_else(|| format!("its input {input} has too few dimensions"))?)
}

fn windows(node: &Node, sizes: &[Dim], kernel: &[Dim]) -> Outcome<Vec<Window>> {
    let rank = sizes.len();
    if kernel.len() != rank || kernel.iter().any(|size| !(1..1 << 32).contains(size)) {
        return Err("its kernel does not suit its input".into());
    }
    let (strides, dilations) = (per_axis(node, "strides", rank, 1)?, per_axis(node, "dilations", rank, 1)?);
    let pads = match node.text("auto_pad") {
        "VALID" => vec![0; 2 * rank],
        _ => per_axis(node, "pads", 2 * rank, -1 << 32)?,
    };
    let window = |at: usize| Window {
        size: sizes[at],
        reach: (kernel[at] - 1) * dilations[at] + 1,
        stride: strides[at],
        before: pads[at],
        after: pads[rank + at],
    };
    Ok((0..rank).map(window).collect())
}

fn is_same(node: &Node) -> bool {
    node.text("auto_pad").starts_with("SAME")
}

/// How many places the window takes along each axis.
fn slide(node: &Node, sizes: &[Dim], kernel: &[Dim]) -> Outcome<Shape> {
    let places = |Window { size, reach, stride, before, after }| {
        let room = before + size + after - reach;
        if is_same(node) {
            (size + stride - 1) / stride
        } else if node.int("ceil_mode", 0) == 0 {
            room / stride + 1
        } else {
            // A last window that would start in the padding is dropped.
            let steps = (room + stride - 1).div_euclid(stride);
            steps + Dim::from(steps * stride < before + size)
        }
    };
    Ok(windows(node, sizes, kernel)?.into_iter().map(places).collect())
}

/// The input sizes from which the window would take these many places.
fn spread(node: &Node, kernel: &[Dim]) -> Outcome<Shape> {
    let size = |(Window { size, reach, stride, before, after }, extra)| match is_same(node) {
        true => (size * stride).min((size - 1) * stride + reach + extra),
        false => (size - 1) * stride + reach + extra - before - after,
    };
    let extras = per_axis(node, "output_padding", kernel.len(), 0)?;
    Ok(windows(node, spatial(node, 0)?, kernel)?.into_iter().zip(extras).map(size).collect())
}

fn image(batch: Dim, channels: Dim, sizes: &[Dim]) -> Shape {
    [&[batch, channels], sizes].concat()
}

/// An image with the first input's batch and channels.
fn resized(node: &Node, sizes: &[Dim]) -> Outcome<Shape> {
    Ok(image(node.dim(0, 0)?, node.dim(0, 1)?, sizes))
}

fn kernel_shape(node: &Node) -> Outcome<Shape> {
    Ok(node.ints("kernel_shape").ok_or("it has no kernel_shape")?)
}

pub fn convolution(node: &Node, weights: usize) -> Outcome<Shape> {
    let sizes = slide(node, spatial(node, 0)?, spatial(node, weights)?)?;
    Ok(image(node.dim(0, 0)?, node.dim(weights, 0)?, &sizes))
}

pub fn transposed_convolution(node: &Node) -> Outcome<Shape> {
    let kernel = spatial(node, 1)?;
    let sizes = match node.ints("output_shape").filter(|stated| !stated.is_empty()) {
        Some(stated) => stated[stated.len().saturating_sub(kernel.len())..].to_vec(),
        None => spread(node, kernel)?,
    };
    Ok(image(node.dim(0, 0)?, node.dim(1, 1)? * node.int("group", 1), &sizes))
}

pub fn pool(node: &Node) -> Outcome<Shape> {
    resized(node, &slide(node, spatial(node, 0)?, &kernel_shape(node)?)?)
}

pub fn global_pool(node: &Node) -> Outcome<Shape> {
    resized(node, &vec![1; spatial(node, 0)?.len()])
}

pub fn unpool(node: &Node) -> Outcome<Shape> {
    match node.optional(2) {
        Some(_) => node.int_data(2),
        None => resized(node, &spread(node, &kernel_shape(node)?)?),
    }
}

/// Runtimes scale in single precision, which decides sizes that fall on a whole number.
pub fn resize(node: &Node) -> Outcome<Shape> {
    let mut shape = node.shape(0)?.to_vec();
    let listed = node.ints("axes").map_or(Ok((0..shape.len()).collect()), |it| axes(&it, shape.len()))?;
    let scaled = |scales: &mut dyn Iterator<Item = f32>, round: fn(f32) -> f32| -> Shape {
        scales.zip(&listed).map(|(scale, &at)| Dim::from(round(scale * shape[at] as f32) as i64)).collect()
    };
    let sizes = if node.optional(3).is_some_and(|sizes| product(&sizes.shape) > 0) {
        let sizes = node.int_data(3)?;
        let ratios = sizes.iter().zip(&listed).map(|(&size, &at)| size as f32 / shape[at] as f32);
        let common = match node.text("keep_aspect_ratio_policy") {
            "not_larger" => ratios.reduce(f32::min),
            "not_smaller" => ratios.reduce(f32::max),
            _ => None,
        };
        common.map_or(sizes, |scale| scaled(&mut std::iter::repeat(scale), f32::round))
    } else {
        let scales = match node.attribute("scales") {
            Some(attribute) => &attribute.floats,
            None => node.data(if node.kind() == "Upsample" || node.opset < 11 { 1 } else { 2 })?,
        };
        scaled(&mut scales.iter().map(|&scale| scale as f32), f32::floor)
    };
    if sizes.len() != listed.len() {
        return Err("it needs one scale or size for each axis".into());
    }
    listed.into_iter().zip(sizes).for_each(|(at, size)| shape[at] = size);
    Ok(shape)
}

pub fn rearrangement(node: &Node) -> Outcome<Shape> {
    Ok(match node.kind() {
        "DepthToSpace" => {
            let ([batch, channels, height, width], block) = (node.dims(0)?, node.count("blocksize")?);
            vec![batch, channels / (block * block), height * block, width * block]
        }
        "SpaceToDepth" => {
            let ([batch, channels, height, width], block) = (node.dims(0)?, node.count("blocksize")?);
            vec![batch, channels * block * block, height / block, width / block]
        }
        "RoiAlign" => image(
            node.dim(1, 0)?,
            node.dim(0, 1)?,
            &[node.int("output_height", 1), node.int("output_width", 1)],
        ),
        "MaxRoiPool" => {
            image(node.dim(1, 0)?, node.dim(0, 1)?, &node.ints("pooled_shape").unwrap_or_default())
        }
        "GridSample" => match node.shape(1)? {
            [_, sizes @ .., _] => resized(node, sizes)?,
            _ => return Err("its grid has too few dimensions".into()),
        },
        "AffineGrid" => match &node.int_data(1)?[..] {
            [batch, _, sizes @ ..] => [&[*batch], sizes, &[sizes.len() as Dim]].concat(),
            _ => return Err("its size has too few dimensions".into()),
        },
        "Col2Im" => {
            image(node.dim(0, 0)?, node.dim(0, 1)? / product(&node.int_data(2)?).max(1), &node.int_data(1)?)
        }
        _ => {
            let mut shape = node.shape(0)?.to_vec();
            let listed = node.ints("axes").unwrap_or_else(|| (0..shape.len() as Dim).collect());
            axes(&listed, shape.len())?
                .into_iter()
                .zip(node.int_data(1)?)
                .for_each(|(at, size)| shape[at] = size);
            shape
        }
    })
}
