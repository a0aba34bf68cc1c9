//! Along which axes each of TFLite Micro's kernels can run in pieces, and what it costs.

use crate::graph::{Dim, Storage, product};
use crate::splitting::{Rule, Step, Window, broadcast_rules, reshape_rules};
use crate::tflite::kernels::{Kernel, Operand};
use crate::tflite::schema::{FLOAT32_TYPE, INT8_TYPE, INT16_TYPE, INT32_TYPE};

/// The most that SLICE and PAD take.
const MAX_RANK: usize = 5;
/// The time to finish one element, mostly by rescaling it, in multiplications.
const ELEMENT_TIME: f64 = 8.0;

/// What can be told from the operator alone.
pub fn step(kernel: &Kernel) -> Step {
    let id = |operand: &Option<&Operand>| operand.map(|operand| operand.id);
    let elements = kernel.output_shape().map_or(0, product) as f64;
    let multiplications = multiplications(kernel).unwrap_or(0.0);
    let mut rules = rules(kernel).unwrap_or_default();
    rules.retain(|rule| is_sliceable(kernel, rule));
    Step {
        inputs: kernel.inputs.iter().map(id).collect(),
        outputs: kernel.outputs.iter().filter_map(id).collect(),
        rules,
        multiplications,
        time: match kernel.builtin {
            // Its inner loop is short.
            Some("DEPTHWISE_CONV_2D") => 2.0 * multiplications + ELEMENT_TIME * elements,
            Some("PAD" | "PADV2" | "CONCATENATION" | "RESHAPE" | "TRANSPOSE") => 2.0 * elements,
            _ => multiplications + ELEMENT_TIME * elements,
        },
        ..Step::default()
    }
}

fn multiplications(kernel: &Kernel) -> Option<f64> {
    let (output, weights) = (kernel.output_shape()?, kernel.shape(1)?);
    let (count, each) = match kernel.builtin? {
        "CONV_2D" | "FULLY_CONNECTED" => (output, product(weights.get(1..)?)),
        "DEPTHWISE_CONV_2D" => (output, product(weights.get(..3)?)),
        "TRANSPOSE_CONV" => (kernel.shape(2)?, product(weights.get(..3)?)),
        "BATCH_MATMUL" => (output, *kernel.shape(0)?.iter().nth_back(kernel.flag(0).into())?),
        _ => return None,
    };
    Some(product(count) as f64 * each as f64)
}

/// Whether the operators that move pieces can take it.
pub fn is_movable(kernel: &Kernel, operand: &Operand) -> bool {
    let tensor = kernel.tensor(operand);
    [FLOAT32_TYPE, INT8_TYPE, INT16_TYPE, INT32_TYPE].contains(&operand.element)
        && operand.quantization[0].len() <= size_of::<f32>()
        && tensor.shape.len() <= MAX_RANK
        && (tensor.storage == Storage::Arena || operand.data.len() as u64 == tensor.bytes())
}

/// Whether all of the tensors that this rule cuts are movable.
fn is_sliceable(kernel: &Kernel, rule: &Rule) -> bool {
    let sliced = kernel.inputs.iter().zip(&rule.inputs).filter_map(|(input, axis)| axis.and(Some(input)));
    sliced.chain(&kernel.outputs).all(|operand| operand.is_some_and(|it| is_movable(kernel, it)))
}

fn rules(kernel: &Kernel) -> Option<Vec<Rule>> {
    let (input, output) = (kernel.shape(0)?, kernel.output_shape()?);
    let same = |axis| Rule::of_first(axis, axis, Window::POINTWISE);
    let axes_but = |but: Dim| {
        (0..output.len())
            .filter(move |&axis| Some(axis as Dim) != but.checked_rem_euclid(output.len() as Dim))
    };
    let images = |windows: [Option<Window>; 2]| {
        let sides = (1..).zip(windows).filter_map(|(axis, window)| Some(Rule::of_first(axis, axis, window?)));
        [same(0)].into_iter().chain(sides).collect::<Vec<_>>()
    };
    Some(match kernel.builtin? {
        "ADD" | "SUB" | "MUL" | "DIV" | "MINIMUM" | "MAXIMUM" | "SQUARED_DIFFERENCE" | "PRELU" | "ADD_N"
        | "FLOOR_DIV" | "FLOOR_MOD" | "RELU" | "RELU6" | "LEAKY_RELU" | "ELU" | "LOGISTIC" | "TANH"
        | "HARD_SWISH" | "ABS" | "NEG" | "SQUARE" | "SQRT" | "RSQRT" | "EXP" | "LOG" | "SIN" | "COS"
        | "FLOOR" | "CEIL" | "ROUND" | "QUANTIZE" | "DEQUANTIZE" | "CAST" => {
            broadcast_rules(&(0..kernel.inputs.len()).map(|at| kernel.shape(at)).collect::<Vec<_>>(), output)
        }
        "CONV_2D" => images([1, 2].map(|axis| convolution(kernel, axis, 4))),
        "DEPTHWISE_CONV_2D" => images([1, 2].map(|axis| convolution(kernel, axis, 5))),
        "AVERAGE_POOL_2D" | "MAX_POOL_2D" | "L2_POOL_2D" => {
            let window = |axis: usize| sliding(kernel, axis, kernel.option(5 - axis, 0)?, [input, output]);
            [images([1, 2].map(window)), vec![same(3)]].concat()
        }
        "TRANSPOSE_CONV" => {
            let rules = images([1, 2].map(|axis| transposed_convolution(kernel, axis)));
            rules.into_iter().map(|rule| Rule { inputs: vec![None, None, Some(rule.axis)], ..rule }).collect()
        }
        "RESIZE_NEAREST_NEIGHBOR" | "RESIZE_BILINEAR" => {
            [images([1, 2].map(|axis| enlargement(kernel, axis))), vec![same(3)]].concat()
        }
        "DEPTH_TO_SPACE" => images([Some(Window::ratio(1, kernel.option(0, 0)?)); 2]),
        "SPACE_TO_DEPTH" => images([Some(Window::ratio(kernel.option(0, 0)?, 1)); 2]),
        kind @ ("PAD" | "PADV2" | "MIRROR_PAD") => {
            let rule = |(axis, &[front, back]): (usize, &[Dim; 2])| match [front, back] {
                [0, 0] => same(axis),
                // The rows that are mirrored must be right too.
                _ if kind == "MIRROR_PAD" => {
                    Rule::of_first(axis, axis, Window::sliding(1, [2 * front.max(back); 2]))
                }
                padding => Rule::of_first(axis, axis, Window::sliding(1, padding)),
            };
            kernel.constant(1)?.as_chunks().0.iter().enumerate().map(rule).collect()
        }
        "CONCATENATION" => {
            let rule = |axis| Rule { inputs: vec![Some(axis); kernel.inputs.len()], ..same(axis) };
            axes_but(kernel.option(0, 0)?).map(rule).collect()
        }
        "SPLIT" => {
            let rule = |axis| Rule { inputs: vec![None, Some(axis)], ..same(axis) };
            axes_but(*kernel.constant(0)?.first()?).map(rule).collect()
        }
        "SPLIT_V" => axes_but(*kernel.constant(2)?.first()?).map(same).collect(),
        kind @ ("SLICE" | "STRIDED_SLICE") if input.len() == output.len() => {
            let steps = if kind == "SLICE" { vec![1; input.len()] } else { kernel.constant(3)? };
            let is_whole = |&axis: &usize| input[axis] == output[axis] && steps.get(axis) == Some(&1);
            (0..output.len()).filter(is_whole).map(same).collect()
        }
        "TRANSPOSE" => {
            let rule = |(axis, &from): (usize, &Dim)| {
                Some(Rule::of_first(axis, from.try_into().ok()?, Window::POINTWISE))
            };
            kernel.constant(1)?.iter().enumerate().map(rule).collect::<Option<_>>()?
        }
        "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" => reshape_rules(input, output),
        "SOFTMAX" | "LOG_SOFTMAX" | "L2_NORMALIZATION" => axes_but(-1).map(same).collect(),
        "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" => {
            let reduced: Vec<_> =
                kernel.constant(1)?.iter().map(|axis| axis.checked_rem_euclid(input.len() as Dim)).collect();
            let kept = (0..input.len()).filter(|&axis| !reduced.contains(&Some(axis as Dim)));
            let at = |place, axis| if input.len() == output.len() { axis } else { place };
            kept.enumerate()
                .map(|(place, axis)| Rule::of_first(at(place, axis), axis, Window::POINTWISE))
                .collect()
        }
        "FULLY_CONNECTED" if input.last() == kernel.shape(1)?.last() => {
            reshape_rules(input.split_last()?.1, output.split_last()?.1)
        }
        "BATCH_MATMUL" => {
            let [left, right, batches] =
                [input, kernel.shape(1)?, output].map(|shape| shape.get(..shape.len().checked_sub(2)?));
            let rows =
                Rule::of_first(batches?.len(), left?.len() + usize::from(kernel.flag(0)), Window::POINTWISE);
            [broadcast_rules(&[left, right], batches?), vec![rows]].concat()
        }
        _ => return None,
    })
}

/// `dilation` is the option that holds the dilation of the columns. That of the rows follows it.
fn convolution(kernel: &Kernel, axis: usize, dilation: usize) -> Option<Window> {
    let extent = (kernel.shape(1)?.get(axis)? - 1) * kernel.option(dilation + 2 - axis, 1)? + 1;
    sliding(kernel, axis, extent, [kernel.shape(0)?, kernel.output_shape()?])
}

/// `None` if the stored shapes are not those that the options give.
fn sliding(kernel: &Kernel, axis: usize, extent: Dim, [input, output]: [&[Dim]; 2]) -> Option<Window> {
    let (stride, is_valid) = (kernel.option(3 - axis, 0)?, kernel.flag(0));
    let (&input, &output) = (input.get(axis)?, output.get(axis)?);
    let expected = (input - if is_valid { extent } else { 1 }).checked_div(stride)? + 1;
    let beyond = (output - 1) * stride + extent - input;
    let front = beyond.max(0) / 2;
    (output == expected).then(|| Window::sliding(stride, [front, beyond - front]))
}

/// It pads as the convolution from its output to its input would.
fn transposed_convolution(kernel: &Kernel, axis: usize) -> Option<Window> {
    let extent = *kernel.shape(1)?.get(axis)?;
    let shapes = [kernel.output_shape()?, kernel.shape(2)?];
    let Window { stride, padding: [front, _], .. } = sliding(kernel, axis, extent, shapes)?;
    let beyond = shapes[0][axis] - shapes[1][axis] * stride;
    Some(Window::spreading(stride, [extent - stride - front, beyond + front]))
}

/// Only a power of two gives exactly the same coordinates in a piece.
fn enlargement(kernel: &Kernel, axis: usize) -> Option<Window> {
    let (&input, &output) = (kernel.shape(0)?.get(axis)?, kernel.output_shape()?.get(axis)?);
    let (factor, is_bilinear) = (output.checked_div(input)?, kernel.builtin == Some("RESIZE_BILINEAR"));
    let aligns_corners = kernel.flag(if is_bilinear { 2 } else { 0 });
    let window = Window::spreading(factor, [if is_bilinear { factor } else { 0 }; 2]);
    (factor * input == output && factor.count_ones() == 1 && !aligns_corners).then_some(window)
}
