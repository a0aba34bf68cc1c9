//! Stores float16 and sparse weights as plain constants, since TFLite Micro can unpack neither.

use std::collections::{BTreeMap, HashSet};

use half::f16;

use super::draft::plain;
use super::sparse::densify;
use crate::Error;
use crate::error::Result;
use crate::graph::{Graph, Operator, Storage, TensorId};
use crate::tflite::flatbuffer::{File, Table};
use crate::tflite::prepend::{Value, add_buffer, old_fields, old_tables, with_root_fields};
use crate::tflite::read;
use crate::tflite::schema::{FLOAT16_TYPE, FLOAT32_TYPE, INT32_TYPE, model, subgraph, tensor};

/// Tensors keep their indices. `None` if there is nothing to fold.
pub fn fold(bytes: &[u8]) -> Result<Option<Vec<u8>>> {
    let (file, mut graph) = (File::new(bytes), read::read(bytes)?);
    let root = file.root()?;
    let (subgraphs, buffers) = (root.tables(model::SUBGRAPHS)?, root.tables(model::BUFFERS)?);
    let mut weights = Weights::default();
    for table in &subgraphs {
        weights.tables.extend(table.tables(subgraph::TENSORS)?);
    }
    for (table, tensor) in weights.tables.iter().zip(&graph.tensors) {
        weights.stored.push(match buffers.get(table.int(tensor::BUFFER, 0)? as usize) {
            Some(&buffer) if tensor.storage == Storage::Constant => read::content(&file, buffer)?,
            _ => &[],
        });
    }
    weights.densify(&graph)?;
    let mut gone = HashSet::new();
    for at in 0..subgraphs.len() {
        for operator in std::mem::take(&mut graph.subgraphs[at].operators) {
            match weights.fold(&graph, &operator)? {
                true => gone.extend(operator.reads),
                false => graph.subgraphs[at].operators.push(operator),
            }
        }
    }
    if weights.made.is_empty() {
        return Ok(None);
    }
    let ends = graph.subgraphs.iter().flat_map(|it| it.inputs.iter().chain(&it.outputs));
    ends.chain(graph.operators().flat_map(|it| &it.reads)).for_each(|tensor| _ = gone.remove(tensor));

    let mut buffers = old_tables(&buffers);
    // An unused tensor would be given room, unless it is a constant.
    let filler = [plain(INT32_TYPE, &[1]), vec![(tensor::BUFFER, add_buffer(&mut buffers, vec![0; 4]))]];
    let mut tensors = vec![Vec::new(); subgraphs.len()];
    for (id, (&table, tensor)) in weights.tables.iter().zip(&graph.tensors).enumerate() {
        tensors[tensor.subgraph].push(match weights.made.remove(&id) {
            _ if gone.contains(&id) => Value::Table(filler.concat()),
            None => Value::Old(table.position),
            Some(content) => {
                let mut fields = plain(table.byte(tensor::TYPE)?, &tensor.shape);
                fields.extend(old_fields(table, [tensor::NAME, tensor::QUANTIZATION])?);
                fields.push((tensor::BUFFER, add_buffer(&mut buffers, content)));
                Value::Table(fields)
            }
        });
    }
    let mut written = Vec::new();
    for ((&table, kept), tensors) in subgraphs.iter().zip(&graph.subgraphs).zip(tensors) {
        let old = table.tables(subgraph::OPERATORS)?;
        let operators = kept.operators.iter().map(|it| Value::Old(old[it.position].position)).collect();
        let mut fields = old_fields(table, [subgraph::INPUTS, subgraph::OUTPUTS, subgraph::NAME])?;
        fields.push((subgraph::TENSORS, Value::Tables(tensors)));
        fields.push((subgraph::OPERATORS, Value::Tables(operators)));
        written.push(Value::Table(fields));
    }
    let fields = vec![(model::SUBGRAPHS, Value::Tables(written)), (model::BUFFERS, Value::Tables(buffers))];
    with_root_fields(bytes, root, fields).map(Some)
}

/// All by tensor.
#[derive(Default)]
struct Weights<'a> {
    tables: Vec<Table<'a>>,
    /// Empty unless it is a constant.
    stored: Vec<&'a [u8]>,
    made: BTreeMap<TensorId, Vec<u8>>,
    made_bytes: u64,
}

impl Weights<'_> {
    /// A small file can describe any amount.
    fn reserve(&mut self, bytes: u64) -> Result<()> {
        self.made_bytes += bytes;
        if self.made_bytes > i32::MAX as u64 {
            return Err(Error::bad_input("its weights exceed a flatbuffer's 2 GiB once they are unpacked"));
        }
        Ok(())
    }

    fn densify(&mut self, graph: &Graph) -> Result<()> {
        for (id, tensor) in graph.tensors.iter().enumerate() {
            let Some(sparsity) = self.tables[id].table(tensor::SPARSITY)? else { continue };
            self.reserve(tensor.bytes())?;
            let dense = densify(tensor, sparsity, self.stored[id]).ok_or_else(|| {
                let name = &tensor.name;
                Error::bad_input(format!("the sparse tensor {name:?} is damaged or in an unknown format"))
            })?;
            self.made.insert(id, dense);
        }
        Ok(())
    }

    /// Works out the operator's output, if all that it does is to unpack a constant.
    fn fold(&mut self, graph: &Graph, operator: &Operator) -> Result<bool> {
        let (&[input], &[output]) = (&operator.reads[..], &operator.writes[..]) else { return Ok(false) };
        let content = self.made.get(&input).map_or(self.stored[input], Vec::as_slice);
        let (from, to) = (self.tables[input].byte(tensor::TYPE)?, self.tables[output].byte(tensor::TYPE)?);
        let content: Vec<u8> = match operator.kind.as_str() {
            "DENSIFY" if from == to => content.into(),
            "DEQUANTIZE" if (from, to) == (FLOAT16_TYPE, FLOAT32_TYPE) => {
                let widen = |&half| f16::from_le_bytes(half).to_f32().to_le_bytes();
                content.as_chunks().0.iter().flat_map(widen).collect()
            }
            _ => return Ok(false),
        };
        if content.is_empty() || content.len() as u64 != graph.bytes(output) {
            return Ok(false);
        }
        self.reserve(graph.bytes(output))?;
        self.made.insert(output, content);
        Ok(true)
    }
}
