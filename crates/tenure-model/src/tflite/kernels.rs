//! What TFLite Micro's kernels do with memory.

use super::flatbuffer::{Table, ints};
use crate::error::Result;
use crate::graph::{Dim, Graph, Scratch, Storage, Tensor, TensorId, product};

/// Covers a kernel's small lists of axes or indices, each rounded up by the runtime.
const INDEX_SCRATCH: u64 = 64;

pub struct Operand<'a> {
    pub id: TensorId,
    pub table: Table<'a>,
    pub element: u8,
    /// The scales and the zero points, as stored.
    pub quantization: [&'a [u8]; 2],
    pub data: &'a [u8],
    /// Its shape with -1 for each dynamic size. It may be empty.
    pub signature: Vec<i32>,
}

impl Operand<'_> {
    /// How many scales it has. Without zero points, the runtime ignores them.
    pub fn scales(&self) -> u64 {
        let [scales, zero_points] = self.quantization;
        if zero_points.is_empty() { 0 } else { scales.len() as u64 / 4 }
    }
}

/// One operator of a model.
pub struct Kernel<'a> {
    pub graph: &'a Graph,
    pub kind: &'a str,
    /// `None` for a custom operator, or one that is newer than this code.
    pub builtin: Option<&'a str>,
    /// Its own table, and that of its kind.
    pub table: Table<'a>,
    pub code: Table<'a>,
    pub options: Option<Table<'a>>,
    pub custom_options: &'a [u8],
    pub inputs: Vec<Option<&'a Operand<'a>>>,
    pub outputs: Vec<Option<&'a Operand<'a>>>,
}

impl<'a> Kernel<'a> {
    /// Whether it is a builtin of one of these kinds, which have spaces between them.
    pub fn is_one_of(&self, kinds: &str) -> bool {
        kinds.split(' ').any(|kind| Some(kind) == self.builtin)
    }

    pub fn input(&self, index: usize) -> Option<&'a Operand<'a>> {
        *self.inputs.get(index)?
    }

    pub fn output(&self) -> Option<&'a Operand<'a>> {
        *self.outputs.first()?
    }

    pub fn tensor(&self, operand: &Operand) -> &'a Tensor {
        &self.graph.tensors[operand.id]
    }

    pub fn shape(&self, input: usize) -> Option<&'a [Dim]> {
        Some(&self.tensor(self.input(input)?).shape)
    }

    pub fn output_shape(&self) -> Option<&'a [Dim]> {
        Some(&self.tensor(self.output()?).shape)
    }

    pub fn element(&self, input: usize) -> Option<u8> {
        Some(self.input(input)?.element)
    }

    /// A boolean field of the operator's options.
    pub fn flag(&self, field: usize) -> bool {
        self.options.is_some_and(|options| options.byte(field).is_ok_and(|byte| byte != 0))
    }

    /// An integer field of the operator's options.
    pub fn option(&self, field: usize, default: i32) -> Option<Dim> {
        self.options.map_or(Ok(default), |options| options.int(field, default)).ok().map(Dim::from)
    }

    /// A short input of 32-bit integers that the file holds.
    pub fn constant(&self, index: usize) -> Option<Vec<Dim>> {
        let operand = self.input(index).filter(|operand| (1..=256).contains(&operand.data.len()))?;
        (self.tensor(operand).bits == 32).then(|| ints(operand.data).map(Dim::from).collect())
    }

    pub fn calls(&self) -> Result<Vec<i32>> {
        let count = match self.builtin {
            Some("IF" | "WHILE") => 2,
            Some("CALL_ONCE") => 1,
            _ => 0,
        };
        (0..count).map(|field| self.options.map_or(Ok(0), |options| options.int(field, 0))).collect()
    }

    pub fn is_stateful(&self) -> bool {
        let mut operands = self.inputs.iter().chain(&self.outputs).flatten();
        operands.any(|operand| self.tensor(operand).storage == Storage::Variable)
            || matches!(
                self.builtin,
                None | Some("IF" | "WHILE" | "CALL_ONCE")
                    | Some("RANDOM_UNIFORM" | "RANDOM_STANDARD_NORMAL" | "MULTINOMIAL")
            )
    }

    /// A few kernels work out their output's shape anew. With a dynamic dimension stored as 1, it
    /// can then be larger than the file says. `None` for the others.
    pub fn outgrows_output(&self) -> Option<bool> {
        let shape = |index| self.shape(index);
        let (input, output) = (shape(0)?, self.output_shape()?);
        let batches = |matrices: &[Dim]| product(&matrices[..matrices.len().saturating_sub(2)]);
        Some(match self.builtin? {
            "DEPTH_TO_SPACE" | "SPACE_TO_DEPTH" | "SPACE_TO_BATCH_ND" | "EXPAND_DIMS" => {
                product(output) < product(input)
            }
            "BATCH_MATMUL" => batches(output) < batches(input).max(batches(shape(1)?)),
            "GATHER" if self.option(1, 0)? == 0 => {
                let axis = self.option(0, 0)?.checked_rem_euclid(input.len() as Dim)?;
                product(output) * input[axis as usize] < product(input) * product(shape(1)?)
            }
            _ => return None,
        })
    }

    /// What the reference kernel asks for. Only small, simple needs are bounded, since they change
    /// from one release to the next.
    pub fn scratch(&self) -> Scratch {
        let bits = |index| self.input(index).map_or(0, |input| self.tensor(input).bits);
        let count = self.output().map_or(0, |output| product(&self.tensor(output).shape) as u64);
        match self.builtin {
            // A quantised sum is kept in 32 bits.
            Some("MEAN" | "SUM") if bits(0) < 32 => {
                Scratch::AtMost(4 * count.next_multiple_of(4) + INDEX_SCRATCH)
            }
            Some("MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL" | "MIRROR_PAD") => {
                Scratch::AtMost(INDEX_SCRATCH)
            }
            Some("ADD_N") => Scratch::AtMost((8 * self.inputs.len() as u64).next_multiple_of(16)),
            // Narrow weights are unpacked, and float inputs to integer weights are quantised.
            Some("CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED") => match (bits(0), bits(1)) {
                (8 | 16, 8) | (32, 32) => Scratch::None,
                _ => Scratch::Unknown,
            },
            Some("TRANSPOSE_CONV") if bits(2) == 32 => Scratch::None,
            None | Some("TRANSPOSE_CONV" | "SVDF" | "UNIDIRECTIONAL_SEQUENCE_LSTM") => Scratch::Unknown,
            Some(_) => Scratch::None,
        }
    }
}
