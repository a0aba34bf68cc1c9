use serde::Serialize;

use crate::error::Result;
use crate::{Target, tflite};

/// All that TFLite Micro needs to run one file on one [`Target`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Ram {
    /// The build of the interpreter.
    pub target: Target,
    /// The whole arena, which must start at a multiple of 16. It is more than its two parts where
    /// start-up needs more than a run does.
    pub ram_bytes: u64,
    /// The part for tensors and the kernels' scratch.
    pub tensor_bytes: u64,
    /// The part for the interpreter's records, the kernels' own data, and variables.
    pub record_bytes: u64,
    /// The kinds of operator whose needs are unknown, or that TFLite Micro lacks for their types. If there are
    /// any, `ram_bytes` is a lower bound.
    pub unpriced: Vec<String>,
    /// The calls, such as `AddConv2D()`, that register the operators for which TFLite Micro has a kernel.
    pub resolver: Vec<String>,
}

impl Ram {
    pub(crate) fn of(file: &[u8], target: Target) -> Result<Self> {
        let tflite::Arena { bytes: ram_bytes, tensor_bytes, record_bytes, unpriced } =
            tflite::arena(file, target)?;
        let resolver = tflite::resolver_calls(&tflite::read(file)?);
        Ok(Self { target, ram_bytes, tensor_bytes, record_bytes, unpriced, resolver })
    }

    /// What suits all of these targets: the largest arena, with the operators that are unpriced on any.
    pub(crate) fn largest(file: &[u8], targets: &[Target]) -> Result<Self> {
        let mut largest = Self::of(file, targets[0])?;
        for &target in &targets[1..] {
            let mut other = Self::of(file, target)?;
            if other.ram_bytes >= largest.ram_bytes {
                std::mem::swap(&mut largest, &mut other);
            }
            other.unpriced.retain(|kind| !largest.unpriced.contains(kind));
            largest.unpriced.append(&mut other.unpriced);
        }
        Ok(largest)
    }
}
