//! Operators that sample an image at other places, or trade its sides for channels.

use super::family::{Family, rule};
use super::kernel::{Kernel, Layouts};
use super::operands::{Operands, fixed};
use super::outputs::{Axis, Outputs, Sizes};
use crate::graph::{Dim, product};
use crate::onnx::node::{Node, Outcome, Stop, axes};
use crate::onnx::size::{Form, Size, constants};
use crate::splitting::Window;

/// Runtimes compute a row's place in single precision. A piece has the whole's errors only where there
/// are none: for the nearest row or a binary fraction, in up to so many rows.
const EXACT_ROWS: Dim = 1 << 22;
/// A scale that is a whole number of these parts gives a size with no rounding.
const SCALE_PARTS: Dim = 64;

const RESIZE_ATTRIBUTES: &str = "
    antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value
    keep_aspect_ratio_policy mode nearest_mode";

pub const FAMILY: Family = Family {
    rules: &[
        rule("Resize", resize).taking(4, RESIZE_ATTRIBUTES),
        rule("Upsample", resize),
        rule("DepthToSpace", |node| blocks(node, 1, node.count("blocksize")?)).taking(1, "blocksize mode"),
        rule("SpaceToDepth", |node| blocks(node, node.count("blocksize")?, 1)).taking(1, "blocksize mode"),
        rule("GridSample", grid_sample).taking(2, "align_corners mode padding_mode"),
        rule("ms.GridSample", grid_sample),
        rule("AffineGrid", affine_grid),
        rule("RoiAlign", |node| regions(node, &[node.int("output_height", 1), node.int("output_width", 1)])),
        rule("MaxRoiPool", |node| regions(node, &node.ints("pooled_shape").unwrap_or_default())),
        rule("Col2Im", columns_to_image),
        rule("CenterCropPad", centre),
    ],
    kernel,
};

pub fn resized_axes(node: &Node) -> Outcome<Vec<usize>> {
    let rank = node.shape(0)?.len();
    node.ints("axes").map_or_else(|| Ok((0..rank).collect()), |listed| axes(&listed, rank))
}

/// Whether a scale gives one size in single precision, and another in double. Runtimes use either.
pub fn has_doubtful_size(node: &Node) -> bool {
    let (Ok(scales), Ok(axes), "Resize") = (node.data(2), resized_axes(node), node.kind()) else {
        return false;
    };
    let differs = |(&scale, axis): (&f64, usize)| {
        node.dim(0, axis as Dim)
            .is_ok_and(|size| (scale * size as f64) as Dim != (scale as f32 * size as f32) as Dim)
    };
    scales.iter().zip(axes).any(differs)
}

fn resize(node: &Operands) -> Outcome<Outputs> {
    let (input, listed) = (node.sizes(0)?, resized_axes(node)?);
    let old: Sizes = listed.iter().map(|&at| input[at].clone()).collect();
    let has_sizes = node.shape(3).is_ok_and(|sizes| product(sizes) > 0);
    let targets = if has_sizes { by_sizes(node, &old)? } else { by_scales(node, &old)? };
    let mut outputs = node.like_first(|_| enlargement(node, 1).is_some())?;
    for (at, (new, scale)) in listed.into_iter().zip(targets) {
        outputs.axes[at] = resized(node, at, &input[at], new, scale);
    }
    if has_sizes && keeps_aspect_ratio(node) { node.at_fixed_sizes(outputs) } else { Ok(outputs) }
}

fn keeps_aspect_ratio(node: &Node) -> bool {
    !matches!(node.text("keep_aspect_ratio_policy"), "" | "stretch")
}

fn one_for_each<T>(list: Vec<T>, old: &[Size]) -> Outcome<Vec<T>> {
    if list.len() == old.len() { Ok(list) } else { Err("it needs one scale or size for each axis".into()) }
}

/// Runtimes scale in single precision, which decides sizes that fall on a whole number.
fn scaled(size: Dim, scale: f32, round: fn(f32) -> f32) -> Size {
    Dim::from(round(scale * size as f32) as i64).into()
}

/// Each axis's new size and its scale.
fn by_sizes(node: &Operands, old: &[Size]) -> Outcome<Vec<(Size, f64)>> {
    let mut new = one_for_each(node.numbers(3)?, old)?;
    if keeps_aspect_ratio(node) {
        let ratios = new.iter().zip(old).map(|(new, old)| Ok(fixed(new)? as f32 / fixed(old)? as f32));
        let pick = if node.text("keep_aspect_ratio_policy") == "not_larger" { f32::min } else { f32::max };
        let common = ratios.collect::<Outcome<Vec<_>>>()?.into_iter().reduce(pick).unwrap_or(1.0);
        new = old.iter().map(|old| scaled(old.fitted(), common, f32::round)).collect();
    }
    Ok(new
        .iter()
        .zip(old)
        .map(|(new, old)| (new.clone(), new.fitted() as f64 / old.fitted() as f64))
        .collect())
}

fn by_scales(node: &Operands, old: &[Size]) -> Outcome<Vec<(Size, f64)>> {
    let scales = match node.attribute("scales") {
        Some(attribute) => &attribute.floats,
        None => node.data(if node.kind() == "Upsample" || node.opset < 11 { 1 } else { 2 })?,
    };
    let new = |(scale, old): (f64, &Size)| match (old.constant(), scale * SCALE_PARTS as f64) {
        (Some(size), _) => Ok((scaled(size, scale as f32, f32::floor), scale)),
        (None, parts) if parts.fract() == 0.0 => Ok((old * Dim::from(parts as i64) / SCALE_PARTS, scale)),
        (None, _) => Err(Stop::DependsOnData),
    };
    one_for_each(scales.to_vec(), old)?.into_iter().zip(old).map(new).collect()
}

fn resized(node: &Node, at: usize, old: &Size, new: Size, scale: f64) -> Axis {
    let factor = Dim::from(scale as i64);
    let Some(window) = enlargement(node, factor).filter(|_| scale.fract() == 0.0) else {
        return Axis::whole(new);
    };
    let is_exact = matches!(node.text("mode"), "" | "nearest") || factor.count_ones() == 1;
    let excess = if factor == 1 { 0.into() } else { &new - new.minimum(EXACT_ROWS) };
    // A factor that holds only for some sizes would leave the model whole at others, even smaller ones.
    let is_steady = new == old * factor || matches!(new.form(), Some(Form::Element(..)));
    let axis = Axis::through(new.clone(), at, window).cuttable_if(is_exact && is_steady);
    axis.provided(new - old * factor).provided(excess)
}

fn enlargement(node: &Node, factor: Dim) -> Option<Window> {
    let transformation = node.text("coordinate_transformation_mode");
    let rows = match (transformation, node.text("mode"), node.text("nearest_mode")) {
        _ if node.int("antialias", 0) != 0 => return None,
        ("asymmetric", "" | "nearest", "floor") => 0,
        (_, "" | "nearest" | "linear", _) => 1,
        (_, "cubic", _) => 2,
        _ => return None,
    };
    match (transformation, factor) {
        ("" | "half_pixel" | "half_pixel_symmetric" | "pytorch_half_pixel" | "asymmetric", 2..) => {
            Some(Window::spreading(factor, [rows * factor; 2]))
        }
        (
            ""
            | "half_pixel"
            | "half_pixel_symmetric"
            | "pytorch_half_pixel"
            | "asymmetric"
            | "align_corners",
            1,
        ) => Some(Window::POINTWISE),
        _ => None,
    }
}

/// Along each side, `stride` rows of the input make `spread` rows of the output.
fn blocks(node: &Operands, stride: Dim, spread: Dim) -> Outcome<Outputs> {
    let input = node.sized::<4>(0)?;
    let side = |at: usize| Axis::through(&input[at] * spread / stride, at, Window::ratio(stride, spread));
    let channels = Axis::whole(&input[1] * stride * stride / (spread * spread));
    Ok([node.same(0)?, channels, side(2), side(3)].into_iter().collect())
}

fn image(batch: &Size, channels: &Size, sides: &[Size]) -> Outcome<Outputs> {
    Ok(Outputs::whole([batch, channels].into_iter().chain(sides)))
}

fn grid_sample(node: &Operands) -> Outcome<Outputs> {
    let [_, sides @ .., _] = node.sizes(1)? else { return Err("its grid has too few dimensions".into()) };
    image(node.size(0, 0)?, node.size(0, 1)?, sides)
}

fn affine_grid(node: &Operands) -> Outcome<Outputs> {
    let [batch, _, sides @ ..] = &node.stated_shape(1)?[..] else {
        return Err("its size has too few dimensions".into());
    };
    Ok(Outputs::whole([batch].into_iter().chain(sides).chain([&(sides.len() as Dim).into()])))
}

fn regions(node: &Operands, sides: &[Dim]) -> Outcome<Outputs> {
    image(node.size(1, 0)?, node.size(0, 1)?, &constants(sides))
}

fn columns_to_image(node: &Operands) -> Outcome<Outputs> {
    let channels = node.size(0, 1)? / Size::product(&node.numbers(2)?);
    image(node.size(0, 0)?, &channels, &node.stated_shape(1)?)
}

fn centre(node: &Operands) -> Outcome<Outputs> {
    let mut sizes = node.sizes(0)?.to_vec();
    resized_axes(node)?.into_iter().zip(node.numbers(1)?).for_each(|(at, size)| sizes[at] = size);
    Ok(Outputs::whole(sizes))
}

fn kernel(node: &Node, _output: &[Dim]) -> Option<Kernel> {
    let scales = node.data(2).ok().filter(|scales| node.kind() == "Resize" && !scales.is_empty())?;
    let is_whole = scales.iter().all(|scale| scale.fract() == 0.0);
    (is_whole && node.text("mode") != "cubic").then(|| Kernel::default().with_layouts(Layouts::Kept))
}
