//! How far below its input a reference kernel's output must start.
//!
//! These kernels write their output in order of address. The distance is the least at which, whenever
//! a kernel reads, all that it has written lies below what it reads.

use super::kernels::Kernel;
use crate::graph::{Dim, Tensor, product};

/// In bytes. `None` if the operator is not one of these, or its shapes are not what they should be.
pub fn distance(kernel: &Kernel) -> Option<Dim> {
    let (input, output) = (kernel.tensor(kernel.input(0)?), kernel.tensor(kernel.output()?));
    if (input.bits | output.bits) % 8 != 0 || input.bytes() == 0 || output.bytes() == 0 {
        return None;
    }
    let elements = match kernel.builtin? {
        "QUANTIZE" | "DEQUANTIZE" => return conversion(input, output),
        _ if input.bits != output.bits => return None,
        "PAD" | "PADV2" => pad(&input.shape, &output.shape, &kernel.constant(1)?)?,
        _ => window(kernel, input.shape[..].try_into().ok()?, output.shape[..].try_into().ok()?)?,
    };
    Some(elements * Dim::from(input.bits / 8))
}

/// Each element is read and then written, so only a wider output gains on its input. One side must
/// be bytes, or a compiler may assume that the two never overlap and reorder the loop.
fn conversion(input: &Tensor, output: &Tensor) -> Option<Dim> {
    let is_in_order = input.bits.min(output.bits) == 8 && product(&input.shape) == product(&output.shape);
    is_in_order.then(|| output.bytes().saturating_sub(input.bytes()).into())
}

/// The output runs ahead of the input by the padding so far, which is greatest at the last element.
fn pad(input: &[Dim], output: &[Dim], paddings: &[Dim]) -> Option<Dim> {
    if input.len() != output.len() || paddings.len() != 2 * input.len() {
        return None;
    }
    let mut last = 0;
    for ((&size, &padded), &[before, after]) in input.iter().zip(output).zip(paddings.as_chunks().0) {
        if before < 0 || after < 0 || padded != before + size + after {
            return None;
        }
        last = last * padded + before + size - 1;
    }
    Some(last + 1 - product(input))
}

/// The loops run over batches, rows, columns and output channels, outermost first.
fn window(kernel: &Kernel, input: [Dim; 4], output: [Dim; 4]) -> Option<Dim> {
    let ([batches, height, width, depth], [out_batches, out_height, out_width, out_depth]) = (input, output);
    let filter = || match kernel.tensor(kernel.input(1)?).shape[..] {
        [_, height, width, _] => Some([width, height]),
        _ => None,
    };
    let pair = |field, default| Some([kernel.option(field, default)?, kernel.option(field + 1, default)?]);
    // `lead` is how far a pixel's writes get ahead of its reads. A convolution reads every input
    // channel for each output channel; the others read only the channel that it comes from.
    let (size, dilation, lead) = match kernel.builtin? {
        "CONV_2D" => (filter()?, pair(4, 1)?, out_depth - 1),
        "DEPTHWISE_CONV_2D" if out_depth % depth == 0 => (filter()?, pair(5, 1)?, out_depth - depth),
        "AVERAGE_POOL_2D" | "MAX_POOL_2D" if out_depth == depth => (pair(3, 0)?, [1, 1], 0),
        _ => return None,
    };
    let (is_same, stride) = (kernel.options?.byte(0).ok()? == 0, pair(1, 0)?);
    let axis =
        |at: usize, input, output| Axis::new(input, output, size[at], stride[at], dilation[at], is_same);
    let columns = axis(0, width, out_width)?.lead(out_depth, depth);
    let rows = axis(1, height, out_height)?.lead(out_width * out_depth, width * depth);
    let images = (batches - 1) * (product(&output[1..]) - product(&input[1..])).max(0);
    (batches == out_batches).then_some(images + rows + columns + lead)
}

struct Axis {
    outputs: Dim,
    stride: Dim,
    padding: Dim,
}

impl Axis {
    fn new(input: Dim, output: Dim, size: Dim, stride: Dim, dilation: Dim, is_same: bool) -> Option<Self> {
        if size < 1 || stride < 1 || dilation < 1 {
            return None;
        }
        let reach = (size - 1) * dilation + 1;
        let expected = (input + stride - if is_same { 1 } else { reach }) / stride;
        let padding = ((output - 1) * stride + reach - input).max(0) / 2;
        (output == expected).then_some(Self { outputs: output, stride, padding })
    }

    /// The most that an output position's address exceeds that of the first input it reads. It is
    /// linear on each side of where the window leaves the padding, so only the ends can be highest.
    fn lead(&self, output_pitch: Dim, input_pitch: Dim) -> Dim {
        let (bend, last) = (self.padding / self.stride, self.outputs - 1);
        let lead = |at: Dim| at * output_pitch - (at * self.stride - self.padding).max(0) * input_pitch;
        [bend, bend + 1, last].into_iter().map(|at| lead(at.min(last))).fold(0, Dim::max)
    }
}
