//! What CMSIS-NN's kernels take, built with GCC and for speed, which is TFLite Micro's default.
//! With `helium` they use the M55's vector instructions, and otherwise the M4's DSP extension.

use super::{Demand, reference};
use crate::graph::{Dim, product};
use crate::tflite::kernels::Kernel;
use crate::tflite::schema::{FLOAT32_TYPE, INT4_TYPE, INT8_TYPE, INT16_TYPE};

const POINTER: Dim = 4;
/// Helium's depthwise convolution takes this many channels at a time.
const CHANNEL_BLOCK: Dim = 124;

pub fn replaces(kind: &str) -> bool {
    matches!(kind, "CONV_2D" | "DEPTHWISE_CONV_2D" | "TRANSPOSE_CONV" | "FULLY_CONNECTED" | "BATCH_MATMUL")
        || matches!(kind, "AVERAGE_POOL_2D" | "SVDF" | "UNIDIRECTIONAL_SEQUENCE_LSTM")
}

pub fn add(demand: &mut Demand, kernel: &Kernel, helium: bool) -> Option<()> {
    let element = kernel.element(if kernel.kind == "TRANSPOSE_CONV" { 2 } else { 0 })?;
    let channels = *kernel.output_shape()?.last()?;
    let scratch = match (kernel.kind, element) {
        ("CONV_2D" | "DEPTHWISE_CONV_2D", FLOAT32_TYPE) => 0,
        ("CONV_2D", _) => {
            demand.keep_scales(channels);
            let window = Window::of(kernel, 4)?;
            if element == INT8_TYPE { window.convolution(helium) } else { window.wide_convolution(helium) }
        }
        ("DEPTHWISE_CONV_2D", _) => {
            demand.keep_scales(channels);
            let is_narrow = kernel.element(1)? == INT4_TYPE;
            if element == INT8_TYPE { Window::of(kernel, 5)?.depthwise(helium, is_narrow) } else { 0 }
        }
        ("TRANSPOSE_CONV", INT8_TYPE) => return transposed_convolution(demand, kernel, helium),
        ("FULLY_CONNECTED", _) => return dense(demand, kernel, helium),
        ("AVERAGE_POOL_2D", _) => {
            demand.inspect(kernel, "io");
            if helium || element == FLOAT32_TYPE { 0 } else { 4 * channels }
        }
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", INT8_TYPE | INT16_TYPE) => {
            // The sums of each row of its eight matrices.
            (0..8).for_each(|_| demand.keep(&[if element == INT8_TYPE { 4 } else { 8 }, channels]));
            return reference::gates(demand, kernel, 3);
        }
        ("SVDF", INT8_TYPE) if helium => {
            demand.keep(&[4, *kernel.shape(1)?.first()?]);
            return reference::add(demand, kernel, POINTER);
        }
        ("BATCH_MATMUL", INT8_TYPE) if helium => {
            reference::add(demand, kernel, POINTER).map(|()| 4 * channels)?
        }
        _ => return reference::add(demand, kernel, POINTER),
    };
    if scratch > 0 {
        demand.borrow(&[scratch]);
    }
    Some(())
}

fn dense(demand: &mut Demand, kernel: &Kernel, helium: bool) -> Option<()> {
    reference::dense_scales(demand, kernel)?;
    if kernel.element(0)? != INT8_TYPE || kernel.element(1)? == INT4_TYPE {
        return Some(());
    }
    let (output, weights) = (kernel.output_shape()?, kernel.input(1)?);
    let units = *output.last()?;
    if output.len() > 2 && kernel.shape(1)?.last()? % 4 == 0 {
        // It runs as a convolution, which needs scales for each channel.
        if weights.scales() <= 1 {
            demand.borrow(&[8, units]);
        }
    } else if helium {
        // The sums of the weights' rows are kept if they cannot change.
        let is_fixed = !weights.data.is_empty() && kernel.input(2).is_none_or(|bias| !bias.data.is_empty());
        if is_fixed { demand.keep(&[4, units]) } else { demand.borrow(&[4, units]) }
    }
    Some(())
}

fn transposed_convolution(demand: &mut Demand, kernel: &Kernel, helium: bool) -> Option<()> {
    reference::transposed_convolution(demand, kernel)?;
    let (&[_, _, width, depth], &[channels, rows, columns, _]) = (kernel.shape(2)?, kernel.shape(1)?) else {
        return None;
    };
    let (across, down) = (kernel.option(1, 0)?, kernel.option(2, 0)?);
    if across <= 2 && down <= 2 && depth > 16 {
        // It runs as a convolution, with a reversed copy of the filter.
        demand.borrow(&[unrolled_patches(product(&[rows, columns, depth]), helium)]);
        demand.borrow(kernel.shape(1)?);
    } else {
        demand.borrow(&[4, (width - 1) * across + columns.max(down), channels, rows.max(down)]);
        demand.borrow(&[0]);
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

/// Shapes are batches, rows, columns and channels. Pairs are down and across.
struct Window {
    input: [Dim; 4],
    filter: [Dim; 4],
    output: [Dim; 4],
    stride: [Dim; 2],
    dilation: [Dim; 2],
}

impl Window {
    fn of(kernel: &Kernel, dilation_field: usize) -> Option<Self> {
        let pair = |field, default| {
            let pair = [kernel.option(field + 1, default)?, kernel.option(field, default)?];
            pair.iter().all(|&number| number > 0).then_some(pair)
        };
        Some(Self {
            input: kernel.shape(0)?.try_into().ok()?,
            filter: kernel.shape(1)?.try_into().ok()?,
            output: kernel.output_shape()?.try_into().ok()?,
            stride: pair(1, 0)?,
            dilation: pair(dilation_field, 1)?,
        })
    }

    /// How far the windows reach beyond the input, on both sides together. It may be negative.
    fn overhang(&self, axis: usize) -> Dim {
        let reach = (self.filter[axis + 1] - 1) * self.dilation[axis] + 1;
        (self.output[axis + 1] - 1) * self.stride[axis] + reach - self.input[axis + 1]
    }

    fn padding(&self, axis: usize) -> Dim {
        self.overhang(axis).max(0) / 2
    }

    fn area(&self) -> Dim {
        self.filter[1] * self.filter[2]
    }

    fn convolution(&self, helium: bool) -> Dim {
        let [_, rows, _, depth] = self.input;
        let general = unrolled_patches(self.area() * depth, helium);
        if depth != self.filter[3] {
            general
        } else if self.area() == 1 && self.dilation == [1, 1] {
            0
        } else if helium
            && [rows, self.filter[1], self.dilation[1]] == [1; 3]
            && self.stride[1] * depth % 4 == 0
        {
            self.padded_row().unwrap_or(general)
        } else {
            general
        }
    }

    /// A convolution along one row copies only the padded ends, if they do not meet.
    fn padded_row(&self) -> Option<Dim> {
        let (padding, odd, stride) = (self.padding(1), self.overhang(1) % 2, self.stride[1]);
        let outputs = |padding| if padding == 0 { 0 } else { (round_up(padding, stride) / stride).max(1) };
        let (left, right) = (outputs(padding), outputs(padding + odd));
        let right_padding = if odd == 0 { padding } else { right };
        (left + right <= self.output[2])
            .then(|| (self.filter[2] + padding.max(right_padding - 1)) * self.input[3])
    }

    fn wide_convolution(&self, helium: bool) -> Dim {
        let patch = self.area() * self.input[3];
        if helium { 8 * round_up(patch, 8) } else { 4 * patch }
    }

    fn depthwise(&self, helium: bool, is_narrow: bool) -> Dim {
        let ([batches, .., depth], channels) = (self.input, self.output[3]);
        let is_small = self.filter[1..3] == [3, 3] && self.padding(0) <= 1 && self.padding(1) <= 1;
        if helium && !is_narrow && depth == 1 && channels > 1 {
            // It runs as a convolution, with a transposed copy of the filter. For a single row, the
            // kernel may ask for less, since it reads a stride there that it has not set.
            let is_pointwise = self.area() == 1 && self.dilation == [1, 1];
            channels * self.area() + if is_pointwise { 0 } else { unrolled_patches(self.area(), helium) }
        } else if depth != channels || batches != 1 || self.dilation != [1, 1] {
            0
        } else if helium {
            4 * CHANNEL_BLOCK * self.area()
        } else if is_small && !is_narrow {
            0
        } else {
            2 * depth * self.area()
        }
    }
}
