//! The custom operators that come with TFLite Micro.

use super::family::{Family, PLAIN, kind};
use crate::Target;
use crate::graph::{Dim, Scratch, product};
use crate::tflite::demand::{Demand, bytes};
use crate::tflite::flexbuffer;
use crate::tflite::kernels::Kernel;
use crate::tflite::sizes::Sizes;

pub const FAMILY: Family = Family {
    kinds: &[
        kind(
            "SignalWindow SignalEnergy SignalFilterBankLog SignalPCAN CIRCULAR_BUFFER",
            [0, 0],
            [8, 8],
            "io",
        ),
        kind("SignalFftAutoScale SignalFilterBankSquareRoot", [0, 0], [0, 0], "io"),
        kind("SignalRfft", [0, 0], [48, 32], "io"),
        kind("SignalFilterBank", [0, 0], [64, 36], "io"),
        kind("SignalFilterBankSpectralSubtraction", [0, 0], [56, 44], "io"),
        kind("TFLite_Detection_PostProcess", [0, 0], [112, 112], "i"),
        kind("ethos-u", [0, 0], [12, 12], "0"),
    ],
    is_custom: true,
    demand,
    scratch: |_| Scratch::Unknown,
    ..PLAIN
};

fn demand(demand: &mut Demand, kernel: &Kernel, target: Target) -> Option<()> {
    let pointer = Dim::from(Sizes::of(target).pointer);
    let option = |name| {
        flexbuffer::integer(kernel.custom_options, name).filter(|number| (0..1 << 31).contains(number))
    };
    match kernel.kind {
        "SignalRfft" => {
            let (length, width) =
                (option("fft_length")?, Dim::from(kernel.tensor(kernel.input(0)?).bits / 8));
            // KissFFT's state: pointers, a list of factors, and complex tables for half the length.
            let complex_numbers = length / 2 + length / 2 * 3 / 2;
            demand.initial.push(bytes(&[3 * pointer + 4 * 66 + 2 * width * complex_numbers]));
            demand.borrow(&[length, width]);
        }
        "SignalFilterBank" => demand.initial.push(bytes(&[8, option("num_channels")? + 1])),
        "SignalFilterBankSpectralSubtraction" => demand.initial.push(bytes(&[4, option("num_channels")?])),
        "TFLite_Detection_PostProcess" => {
            let (boxes, detections) = (*kernel.shape(0)?.get(1)?, option("max_detections")?);
            let scores = product(kernel.shape(1)?.get(1..3)?);
            let (most, least) = (option("num_classes")?.max(detections), boxes.min(detections));
            demand.borrow(&[boxes]);
            demand.borrow(&[16, boxes]);
            demand.borrow(&[4, scores]);
            for rows in [1, 1, detections, detections, 1, detections, most, least] {
                demand.borrow(&[4, rows, boxes]);
            }
        }
        // The address and the size of each operand, for the accelerator's driver.
        "ethos-u" => {
            let operands = (kernel.inputs.len() + kernel.outputs.len()) as Dim;
            demand.borrow(&[8, operands]);
            demand.borrow(&[pointer, operands]);
        }
        _ => {}
    }
    Some(())
}
