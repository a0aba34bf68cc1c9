//! An operator with its operands, as the rules see it.

use super::flatbuffer::{Table, ints};
use super::schema::{INT8_TYPE, INT16_TYPE};
use crate::graph::{Dim, Graph, Scratch, Sharing, Tensor, TensorId};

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

    /// Of one element of an input. 0 if it is omitted.
    pub fn bits(&self, input: usize) -> u64 {
        self.input(input).map_or(0, |input| self.tensor(input).bits)
    }

    pub fn is_quantized(&self) -> bool {
        matches!(self.element(0), Some(INT8_TYPE | INT16_TYPE))
    }

    /// The output's axes but one, which counts from the end if it is negative.
    pub fn axes_but(&self, but: Dim) -> Option<impl Iterator<Item = usize>> {
        let rank = self.output_shape()?.len();
        let but = but.checked_rem_euclid(rank as Dim)?;
        Some((0..rank).filter(move |&axis| axis as Dim != but))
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

    /// Narrow weights are unpacked, and float inputs to integer weights are quantised.
    pub fn scratch_for_weights(&self) -> Scratch {
        match (self.bits(0), self.bits(1)) {
            (8 | 16, 8) | (32, 32) => Scratch::None,
            _ => Scratch::Unknown,
        }
    }

    pub fn in_place(&self) -> Option<Sharing> {
        let inputs: Vec<_> = self.inputs.iter().flatten().map(|input| input.id).collect();
        Some(self.graph.in_place(&inputs, self.output()?.id))
    }

    /// For a reference kernel that writes its output in order of address. The distance is the least at which,
    /// whenever it reads, all that it has written lies below what it reads.
    pub fn overlap(&self, distance: u64) -> Option<Sharing> {
        let (input, output) = (self.input(0)?, self.output()?);
        let has_bytes =
            |operand| self.tensor(operand).bits.is_multiple_of(8) && self.tensor(operand).bytes() > 0;
        (has_bytes(input) && has_bytes(output)).then_some(Sharing::Overlap {
            input: input.id,
            output: output.id,
            distance,
        })
    }

    /// The same, where both have elements of one size.
    pub fn overlap_by_elements(&self, elements: Dim) -> Option<Sharing> {
        let bits = Some(self.tensor(self.output()?).bits).filter(|&bits| bits == self.bits(0))?;
        self.overlap(elements.checked_mul(Dim::from(bits / 8))?.try_into().ok()?)
    }
}
