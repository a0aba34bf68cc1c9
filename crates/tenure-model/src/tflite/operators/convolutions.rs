//! Convolutions. A filter is output channels, rows, columns and input channels, or for a depthwise one
//! 1, rows, columns and output channels.

use super::family::{Cost, Family, PLAIN, kind};
use super::window::{Side, Sliding, image_rules, pair};
use crate::Target;
use crate::graph::{Dim, Scratch, Sharing, product};
use crate::splitting::{Rule, Window};
use crate::tflite::demand::Demand;
use crate::tflite::kernels::Kernel;
use crate::tflite::schema::{FLOAT32_TYPE, INT4_TYPE, INT8_TYPE, INT16_TYPE};

/// Helium's depthwise convolution takes this many channels at a time.
const CHANNEL_BLOCK: Dim = 124;

pub const FAMILY: Family = Family {
    kinds: &[
        kind("CONV_2D", [28, 28], [80, 60], "o01io").typed(0, "fbh").split(8, 7, &[0, 1, 2]),
        kind("DEPTHWISE_CONV_2D", [28, 28], [80, 60], "o01io").typed(0, "fbh").split(7, 7, &[0, 1, 2]),
        kind("TRANSPOSE_CONV", [20, 16], [88, 76], "o21").typed(2, "fbh").split(5, 5, &[1, 2, 3]),
    ],
    has_weights: true,
    demand,
    scratch,
    sharing,
    rules,
    cost,
    ..PLAIN
};

/// A transposed convolution pads as the convolution from its output to its input would.
fn sliding(kernel: &Kernel) -> Option<Sliding> {
    let (&[_, rows, columns, _], output) = (kernel.shape(1)?, kernel.output_shape()?) else { return None };
    let (images, dilation) = match kernel.kind {
        "CONV_2D" => ([kernel.shape(0)?, output], pair(kernel, 4, 1)?),
        "DEPTHWISE_CONV_2D" => ([kernel.shape(0)?, output], pair(kernel, 5, 1)?),
        _ => ([output, kernel.shape(2)?], [1, 1]),
    };
    Sliding::new(kernel, images, [rows, columns], dilation)
}

fn rules(kernel: &Kernel) -> Option<Vec<Rule>> {
    let sliding = sliding(kernel)?;
    if kernel.kind != "TRANSPOSE_CONV" {
        return Some(sliding.rules());
    }
    let spreading = |side: Side| {
        let (front, beyond) = (side.padding(), side.input - side.output * side.stride);
        let window = Window::spreading(side.stride, [side.size - side.stride - front, beyond + front]);
        side.is_consistent().then_some(window)
    };
    let rules = image_rules(sliding.sides.map(spreading)).into_iter();
    Some(rules.map(|rule| Rule { inputs: vec![None, None, Some(rule.axis)], ..rule }).collect())
}

fn cost(kernel: &Kernel) -> Option<Cost> {
    let (output, filter) = (kernel.output_shape()?, kernel.shape(1)?);
    let (sums, terms, each) = match kernel.kind {
        "CONV_2D" => (output, filter.get(1..)?, 1.0),
        // Its inner loop is short.
        "DEPTHWISE_CONV_2D" => (output, filter.get(..3)?, 2.0),
        _ => (kernel.shape(2)?, filter.get(..3)?, 1.0),
    };
    Some(Cost::computing(kernel, product(sums) as f64 * product(terms) as f64, each))
}

/// A depthwise one reads only the channel that it comes from, and the other every input channel.
fn sharing(kernel: &Kernel) -> Option<Sharing> {
    let sliding = sliding(kernel)?;
    let (depth, channels) = (sliding.input[3], sliding.output[3]);
    match kernel.kind {
        "CONV_2D" => sliding.overlap(kernel, channels - 1),
        "DEPTHWISE_CONV_2D" if channels.checked_rem(depth)? == 0 => sliding.overlap(kernel, channels - depth),
        _ => None,
    }
}

fn scratch(kernel: &Kernel) -> Scratch {
    match kernel.kind {
        "TRANSPOSE_CONV" if kernel.bits(2) == 32 => Scratch::None,
        "TRANSPOSE_CONV" => Scratch::Unknown,
        _ => kernel.scratch_for_weights(),
    }
}

fn demand(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    if kernel.kind == "TRANSPOSE_CONV" {
        return transposed(demand, kernel, target);
    }
    let (filter, is_depthwise) = (kernel.shape(1)?, kernel.kind == "DEPTHWISE_CONV_2D");
    let channels = *if is_depthwise { filter.last() } else { filter.first() }?;
    let (element, is_narrow) = (kernel.element(0)?, kernel.element(1)? == INT4_TYPE);
    if target == Target::X86_64 {
        demand.keep_scales(channels);
        // Narrow weights are unpacked.
        demand.borrow_any(if is_narrow { product(filter) } else { 0 });
    } else if element != FLOAT32_TYPE {
        demand.keep_scales(channels);
        let (sliding, helium) = (sliding(kernel)?, target == Target::CortexM55);
        let patch = area(&sliding) * sliding.input[3];
        demand.borrow_any(match (is_depthwise, element) {
            (false, INT8_TYPE) => cmsis_scratch(&sliding, filter[3], helium),
            (false, _) if helium => 8 * round_up(patch, 8),
            (false, _) => 4 * patch,
            (true, INT8_TYPE) => cmsis_depthwise_scratch(&sliding, helium, is_narrow),
            (true, _) => 0,
        });
    }
    Some(())
}

fn transposed(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    let (filter, results) = (kernel.shape(1)?, product(kernel.output_shape()?));
    demand.keep_scales(*filter.first()?);
    let element = kernel.element(2)?;
    demand.inspect(kernel, if element == FLOAT32_TYPE { "" } else { "213o" });
    match element {
        INT16_TYPE => {
            demand.borrow(&[8, results]);
            if kernel.element(3) == Some(INT16_TYPE) {
                demand.borrow(&[8, product(kernel.shape(3)?)]);
            }
        }
        INT8_TYPE if target == Target::X86_64 => demand.borrow(&[4, results]),
        INT8_TYPE => {
            let Sliding { output: [_, _, width, depth], sides: [down, across], .. } = sliding(kernel)?;
            if across.stride <= 2 && down.stride <= 2 && depth > 16 {
                // It runs as a convolution, with a reversed copy of the filter.
                let patch = product(&[down.size, across.size, depth]);
                demand.borrow(&[unrolled_patches(patch, target == Target::CortexM55)]);
                demand.borrow(filter);
            } else {
                let columns = (width - 1) * across.stride + across.size.max(down.stride);
                demand.borrow(&[4, columns, filter[0], down.size.max(down.stride)]);
                demand.borrow(&[0]);
            }
        }
        _ => {}
    }
    Some(())
}

/// A general convolution copies four patches of its input at a time, or two widened to 16 bits.
fn unrolled_patches(patch: Dim, helium: bool) -> Dim {
    4 * round_up(patch, if helium { 16 } else { 4 })
}

fn round_up(number: Dim, multiple: Dim) -> Dim {
    (number + multiple - 1) / multiple * multiple
}

fn area(sliding: &Sliding) -> Dim {
    sliding.sides[0].size * sliding.sides[1].size
}

fn is_dilated(sliding: &Sliding) -> bool {
    sliding.sides.iter().any(|side| side.dilation > 1)
}

fn cmsis_scratch(sliding: &Sliding, filter_depth: Dim, helium: bool) -> Dim {
    let &Sliding { input: [.., depth], sides: [down, across], .. } = sliding;
    let general = unrolled_patches(area(sliding) * depth, helium);
    if depth != filter_depth {
        general
    } else if area(sliding) == 1 && !is_dilated(sliding) {
        0
    } else if helium && [down.input, down.size, across.dilation] == [1; 3] && across.stride * depth % 4 == 0 {
        padded_ends(&across).map_or(general, |columns| columns * depth)
    } else {
        general
    }
}

/// A convolution along one row copies only so many columns of the padded ends, if they do not meet.
fn padded_ends(side: &Side) -> Option<Dim> {
    let (padding, odd, stride) = (side.padding(), side.overhang() % 2, side.stride);
    let outputs = |padding| if padding == 0 { 0 } else { (round_up(padding, stride) / stride).max(1) };
    let (left, right) = (outputs(padding), outputs(padding + odd));
    let right_padding = if odd == 0 { padding } else { right };
    (left + right <= side.output).then(|| side.size + padding.max(right_padding - 1))
}

fn cmsis_depthwise_scratch(sliding: &Sliding, helium: bool, is_narrow: bool) -> Dim {
    let ([batches, .., depth], channels, area) = (sliding.input, sliding.output[3], area(sliding));
    let is_small = sliding.sides.iter().all(|side| side.size == 3 && side.padding() <= 1);
    if helium && !is_narrow && depth == 1 && channels > 1 {
        // It runs as a convolution, with a transposed copy of the filter. For a single row, the
        // kernel may ask for less, since it reads a stride there that it has not set.
        let is_pointwise = area == 1 && !is_dilated(sliding);
        channels * area + if is_pointwise { 0 } else { unrolled_patches(area, helium) }
    } else if depth != channels || batches != 1 || is_dilated(sliding) {
        0
    } else if helium {
        4 * CHANNEL_BLOCK * area
    } else if is_small && !is_narrow {
        0
    } else {
        2 * depth * area
    }
}
