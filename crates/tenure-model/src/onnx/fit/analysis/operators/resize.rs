//! Operators that sample an image at other places.

use super::axes::{Axis, Operands, Outputs};
use super::kernel::{Kernel, Layouts};
use crate::graph::{Dim, product};
use crate::onnx::fit::analysis::size::Form;
use crate::onnx::node::{self, Node};
use crate::onnx::shapes;
use crate::splitting::Window;

/// Runtimes compute a row's place in single precision. A piece has the whole's errors only where there
/// are none: for the nearest row or a binary fraction, in up to so many rows.
const EXACT_ROWS: Dim = 1 << 22;
/// A scale that is a whole number of these parts gives a size with no rounding.
const SCALE_PARTS: Dim = 64;

pub fn describe(node: &Operands) -> Option<Outputs> {
    let input = node.sizes(0)?;
    match node.kind() {
        "GridSample" => {
            let sides = node.sizes(1)?.get(1..input.len().checked_sub(1)?)?;
            Some(input.get(..2)?.iter().chain(sides).cloned().collect())
        }
        "Resize" => {
            let mut outputs = node.like_first(|_| enlargement(node, 1).is_some())?;
            for (index, at) in resized_axes(node)?.into_iter().enumerate() {
                outputs.axes[at] = resized(node, index, at)?;
            }
            Some(outputs)
        }
        _ => None,
    }
}

pub fn resized_axes(node: &Node) -> Option<Vec<usize>> {
    let rank = node.shape(0).ok()?.len();
    node.ints("axes").map_or_else(|| Some((0..rank).collect()), |axes| node::axes(&axes, rank).ok())
}

/// Whether a scale gives one size in single precision, and another in double. Runtimes use either.
pub fn has_doubtful_size(node: &Node) -> bool {
    let (Ok(scales), Some(axes), "Resize") = (node.data(2), resized_axes(node), node.kind()) else {
        return false;
    };
    let differs = |(&scale, axis): (&f64, usize)| {
        node.dim(0, axis as Dim)
            .is_ok_and(|size| (scale * size as f64) as Dim != (scale as f32 * size as f32) as Dim)
    };
    scales.iter().zip(axes).any(differs)
}

/// The axis `at`, whose scale or size is at `index`.
fn resized(node: &Operands, index: usize, at: usize) -> Option<Axis> {
    let old = node.size((0, at))?;
    let (new, scale) = if node.shape(3).is_ok_and(|sizes| product(sizes) > 0) {
        let is_stretched = matches!(node.text("keep_aspect_ratio_policy"), "" | "stretch");
        let new = node.numbers(3).filter(|_| is_stretched)?.get(index)?;
        (new.clone(), new.fitted() as f64 / old.fitted() as f64)
    } else {
        let scale = *node.data(2).ok()?.get(index)?;
        let parts = scale * SCALE_PARTS as f64;
        match old.constant() {
            Some(_) => ((*shapes::infer(node).ok()?.first()?.get(at)?).into(), scale),
            None if parts.fract() == 0.0 => (old * Dim::from(parts as i64) / SCALE_PARTS, scale),
            None => return None,
        }
    };
    let factor = Dim::from(scale as i64);
    let Some(window) = enlargement(node, factor).filter(|_| scale.fract() == 0.0) else {
        return Some(Axis::whole(new));
    };
    let is_exact = matches!(node.text("mode"), "" | "nearest") || factor.count_ones() == 1;
    let excess = if factor == 1 { 0.into() } else { &new - new.minimum(EXACT_ROWS) };
    // A factor that holds only for some sizes would leave the model whole at others, even smaller ones.
    let is_steady = new == old * factor || matches!(new.form(), Form::Element(..));
    let axis = Axis::through(new.clone(), at, window).cuttable_if(is_exact && is_steady);
    Some(axis.provided(new - old * factor).provided(excess))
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

pub fn kernel(node: &Node, _output: &[Dim]) -> Option<Kernel> {
    let scales = node.data(2).ok().filter(|scales| node.kind() == "Resize" && !scales.is_empty())?;
    let is_whole = scales.iter().all(|scale| scale.fract() == 0.0);
    (is_whole && node.text("mode") != "cubic").then(|| Kernel::default().with_layouts(Layouts::Kept))
}
