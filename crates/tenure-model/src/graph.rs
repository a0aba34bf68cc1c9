//! What both formats are read into: sized tensors, and operators that say how they may share bytes.

use crate::Error;
use crate::error::Result;

/// The most tensors, operators or steps in a model, subgraphs counted at each call.
pub const MAX_ITEMS: usize = 1 << 20;
/// How deeply subgraphs and functions may nest.
pub const MAX_DEPTH: usize = 32;
pub const MAX_RANK: usize = 32;
const MAX_ELEMENTS: Dim = 1 << 40;
const MAX_TOTAL_BYTES: u64 = 1 << 56;

/// Wide enough that no product of a size and one of a file's 64-bit numbers overflows.
pub type Dim = i128;
pub type TensorId = usize;

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub tensors: Vec<Tensor>,
    /// The first is the main graph.
    pub subgraphs: Vec<Subgraph>,
    /// Other subgraphs that a program runs by themselves, never during the main one.
    pub entries: Vec<usize>,
    /// The main graph's inputs last through a run, and none shares a byte with an output.
    pub keeps_inputs: bool,
    pub warnings: Vec<String>,
    total_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Subgraph {
    pub name: String,
    pub inputs: Vec<TensorId>,
    pub outputs: Vec<TensorId>,
    /// In the order in which they run.
    pub operators: Vec<Operator>,
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    pub subgraph: usize,
    /// Its position in the subgraph's list, if the format has one.
    pub index: Option<usize>,
    pub shape: Vec<Dim>,
    /// Of one element.
    pub bits: u64,
    pub storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Arena,
    /// Stored in the file, or computed from such values alone.
    Constant,
    /// Kept by the runtime from one run to the next.
    Variable,
}

#[derive(Clone, Debug, Default)]
pub struct Operator {
    pub kind: String,
    pub name: String,
    /// In the file's list.
    pub position: usize,
    /// Includes what the subgraphs that it calls read from outside themselves.
    pub reads: Vec<TensorId>,
    /// Tensors of which it needs only the shape. It runs after them, but does not keep them alive.
    pub measures: Vec<TensorId>,
    pub writes: Vec<TensorId>,
    pub calls: Vec<usize>,
    pub sharing: Sharing,
    pub scratch: Scratch,
    /// It may have effects that its outputs do not show, so it keeps its order among its like.
    pub stateful: bool,
    /// Its output is larger than the file says.
    pub outgrows_output: bool,
}

/// How an operator's outputs may lie in its inputs. Lifetimes decide whether they do.
#[derive(Clone, Debug, Default)]
pub enum Sharing {
    #[default]
    Nothing,
    /// Each part is an output, equal to the source's bytes from that offset.
    Views { source: TensorId, parts: Vec<(TensorId, u64)> },
    /// The output may take exactly the bytes of one of these inputs.
    InPlace { output: TensorId, inputs: Vec<TensorId> },
    /// Each part is an input, equal to the output's bytes from that offset.
    Concatenation { output: TensorId, parts: Vec<(TensorId, u64)> },
    /// With the reference kernels, the output may start this far below the input, or farther.
    Overlap { input: TensorId, output: TensorId, distance: u64 },
}

/// Memory that the runtime fits around the plan while a kernel runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scratch {
    #[default]
    None,
    AtMost(u64),
    Unknown,
}

/// The number of elements. It saturates, and [`check_shape`] then refuses it.
pub fn product(shape: &[Dim]) -> Dim {
    shape.iter().fold(1, |product, &size| product.saturating_mul(size).clamp(-1 << 62, 1 << 62))
}

/// Says what is wrong with a shape, as the end of a sentence about its tensor.
pub fn check_shape(shape: &[Dim]) -> Result<(), String> {
    let nonzero = || shape.iter().map(|&size| size.max(1)).collect::<Vec<_>>();
    if shape.len() > MAX_RANK {
        Err(format!("has {} dimensions, and the limit is {MAX_RANK}", shape.len()))
    } else if shape.iter().any(|&size| size < 0) {
        Err(format!("has the negative shape {shape:?}"))
    } else if product(&nonzero()) > MAX_ELEMENTS {
        Err(format!("has the shape {shape:?}, and the limit is 2^40 elements"))
    } else {
        Ok(())
    }
}

impl Tensor {
    /// Elements smaller than a byte are packed.
    pub fn bytes(&self) -> u64 {
        (product(&self.shape) as u64 * self.bits).div_ceil(8)
    }
}

impl Operator {
    /// Such as `Conv "stem"`, or `CONV_2D #3` if it has no name.
    pub fn label(&self) -> String {
        label(&self.kind, &self.name, self.position)
    }
}

pub fn label(kind: &str, name: &str, position: usize) -> String {
    match name {
        "" => format!("{} #{position}", kind.escape_debug()),
        _ => format!("{} {name:?}", kind.escape_debug()),
    }
}

impl Graph {
    pub fn add_tensor(&mut self, tensor: Tensor) -> Result<TensorId> {
        check_shape(&tensor.shape)
            .map_err(|fault| Error::bad_input(format!("tensor {:?} {fault}", tensor.name)))?;
        self.total_bytes += tensor.bytes();
        if self.total_bytes > MAX_TOTAL_BYTES {
            return Err(Error::bad_input("the model's tensors exceed the limit of 2^56 bytes in all"));
        }
        if self.tensors.len() == MAX_ITEMS {
            return Err(Error::too_many(MAX_ITEMS, "tensors"));
        }
        self.tensors.push(tensor);
        Ok(self.tensors.len() - 1)
    }

    pub fn operators(&self) -> impl Iterator<Item = &Operator> {
        self.subgraphs.iter().flat_map(|subgraph| &subgraph.operators)
    }

    pub fn bytes(&self, tensor: TensorId) -> u64 {
        self.tensors[tensor].bytes()
    }

    /// For an operator that changes only the shape.
    pub fn view(&self, source: TensorId, output: TensorId) -> Sharing {
        if self.bytes(source) != self.bytes(output) {
            return Sharing::Nothing;
        }
        Sharing::Views { source, parts: vec![(output, 0)] }
    }

    /// For an element-wise operator. A broadcast input is read again after the first write, and
    /// a narrower one falls behind the writes, so only inputs as large as the output qualify.
    pub fn in_place(&self, inputs: &[TensorId], output: TensorId) -> Sharing {
        let layout = |tensor: TensorId| (product(&self.tensors[tensor].shape), self.tensors[tensor].bits);
        let inputs = inputs.iter().copied().filter(|&input| layout(input) == layout(output)).collect();
        Sharing::InPlace { output, inputs }
    }

    /// For an operator that cuts `source` along `axis`.
    pub fn split(&self, source: TensorId, axis: Dim, outputs: &[TensorId]) -> Sharing {
        self.end_to_end(source, axis, outputs)
            .map_or(Sharing::Nothing, |parts| Sharing::Views { source, parts })
    }

    /// For an operator that joins `inputs` along the output's `axis`.
    pub fn concatenation(&self, inputs: &[TensorId], axis: Dim, output: TensorId) -> Sharing {
        self.end_to_end(output, axis, inputs)
            .map_or(Sharing::Nothing, |parts| Sharing::Concatenation { output, parts })
    }

    /// The parts' offsets, if each is one run of the whole's bytes.
    fn end_to_end(&self, whole: TensorId, axis: Dim, parts: &[TensorId]) -> Option<Vec<(TensorId, u64)>> {
        let Tensor { shape, bits, .. } = &self.tensors[whole];
        let axis = usize::try_from(if axis < 0 { axis + shape.len() as Dim } else { axis }).ok()?;
        let mut end = 0u64;
        let mut place = |&part: &TensorId| {
            let offset = end;
            end = end.checked_add(self.bytes(part))?;
            Some((part, offset))
        };
        let placed = parts.iter().map(&mut place).collect::<Option<_>>()?;
        (product(shape.get(..axis)?) == 1 && bits % 8 == 0 && end == self.bytes(whole)).then_some(placed)
    }
}
