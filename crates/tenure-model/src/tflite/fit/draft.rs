//! A changed model, while its subgraphs are being written.

use std::collections::HashMap;

use super::survey::Survey;
use crate::error::Result;
use crate::graph::{Dim, Graph, TensorId, product};
use crate::tflite::flatbuffer::Table;
use crate::tflite::prepend::{
    Fields, Value, add_buffer, int_bytes, old_fields, old_tables, with_root_fields,
};
use crate::tflite::read;
use crate::tflite::schema::{
    self, FLOAT32_TYPE, INT32_TYPE, model, operator, operator_code, subgraph, tensor,
};

/// A tensor's place in its subgraph's list.
pub type Index = i32;

/// An operator's options: the number of their kind in the schema's union, and their fields.
pub type BuiltinOptions = Option<(u32, Fields)>;

/// What the subgraphs share.
pub struct Draft<'a> {
    root: Table<'a>,
    pub graph: &'a Graph,
    pub survey: &'a Survey,
    /// The main graph's, as they were.
    tensors: Vec<Table<'a>>,
    operators: Vec<Table<'a>>,
    kinds: Vec<String>,
    codes: Vec<Value>,
    buffers: Vec<Value>,
    buffers_by_content: HashMap<Vec<u8>, Value>,
    subgraphs: Vec<Value>,
}

#[derive(Default)]
pub struct Subgraph {
    pub tensors: Vec<Value>,
    pub operators: Vec<Value>,
    /// Places of tensors that are gone. The others keep their indices, which signatures refer to.
    pub vacancies: Vec<usize>,
    /// Each tensor costs a record, so equal constants are one.
    constants: HashMap<(Vec<Dim>, Vec<i32>), Index>,
}

impl Subgraph {
    pub fn add(&mut self, tensor: Value) -> Index {
        let Some(index) = self.vacancies.pop() else {
            self.tensors.push(tensor);
            return self.tensors.len() as Index - 1;
        };
        self.tensors[index] = tensor;
        index as Index
    }

    fn lists(self) -> Fields {
        vec![
            (subgraph::TENSORS, Value::Tables(self.tensors)),
            (subgraph::OPERATORS, Value::Tables(self.operators)),
        ]
    }
}

/// A tensor with no quantisation.
pub fn plain(element: u8, shape: &[Dim]) -> Fields {
    vec![(tensor::SHAPE, Value::Ints(ints(shape))), (tensor::TYPE, Value::Number(element.into()))]
}

/// The options of a CONCATENATION.
pub fn joining(axis: usize) -> BuiltinOptions {
    Some((schema::options::CONCATENATION, vec![(0, Value::Number(axis as u32))]))
}

pub fn ints(sizes: &[Dim]) -> Vec<i32> {
    sizes.iter().map(|&size| size as i32).collect()
}

impl<'a> Draft<'a> {
    pub fn new(root: Table<'a>, graph: &'a Graph, survey: &'a Survey) -> Result<Self> {
        let (subgraphs, codes) = (root.tables(model::SUBGRAPHS)?, root.tables(model::OPERATOR_CODES)?);
        let kind =
            |&code| read::code(code).map(|(kind, is_builtin)| if is_builtin { kind } else { String::new() });
        Ok(Self {
            root,
            graph,
            survey,
            tensors: subgraphs[0].tables(subgraph::TENSORS)?,
            operators: subgraphs[0].tables(subgraph::OPERATORS)?,
            kinds: codes.iter().map(kind).collect::<Result<_>>()?,
            codes: old_tables(&codes),
            buffers: old_tables(&root.tables(model::BUFFERS)?),
            buffers_by_content: HashMap::new(),
            subgraphs: old_tables(&subgraphs),
        })
    }

    /// The main graph with its tensors, and no operators yet.
    pub fn main(&self) -> Subgraph {
        Subgraph { tensors: old_tables(&self.tensors), ..Subgraph::default() }
    }

    pub fn old_tensor(&self, tensor: TensorId) -> Value {
        Value::Old(self.tensors[tensor].position)
    }

    pub fn old_operator(&self, position: usize) -> Value {
        Value::Old(self.operators[position].position)
    }

    /// A tensor with the type, the quantisation and the dynamic batch of an old one.
    pub fn like(&self, old: TensorId, shape: &[Dim]) -> Result<Fields> {
        let table = self.tensors[old];
        let mut fields =
            [plain(table.byte(tensor::TYPE)?, shape), old_fields(table, [tensor::QUANTIZATION])?].concat();
        fields.extend(self.signature(old, shape).map(|it| (tensor::SHAPE_SIGNATURE, Value::Ints(ints(&it)))));
        Ok(fields)
    }

    /// The shape of a part of `tensor`, with -1 for its batch, if that is dynamic.
    fn signature(&self, tensor: TensorId, shape: &[Dim]) -> Option<Vec<Dim>> {
        Some([&[-1], shape.get(1..).filter(|_| self.survey.is_batched(tensor))?].concat())
    }

    pub fn is_float(&self, old: TensorId) -> Result<bool> {
        Ok(self.tensors[old].byte(tensor::TYPE)? == FLOAT32_TYPE)
    }

    fn with_data(&mut self, mut tensor: Fields, data: Vec<u8>) -> Value {
        let buffer = self
            .buffers_by_content
            .entry(data)
            .or_insert_with_key(|data| add_buffer(&mut self.buffers, data.clone()));
        tensor.push((tensor::BUFFER, buffer.clone()));
        Value::Table(tensor)
    }

    pub fn constant(&mut self, graph: &mut Subgraph, shape: &[Dim], values: &[Dim]) -> Index {
        let key = (shape.to_vec(), ints(values));
        if let Some(&index) = graph.constants.get(&key) {
            return index;
        }
        let index = graph.add(self.with_data(plain(INT32_TYPE, shape), int_bytes(&key.1)));
        graph.constants.insert(key, index);
        index
    }

    /// A constant with the type and the quantisation of an old tensor.
    pub fn zeros(&mut self, graph: &mut Subgraph, like: TensorId, shape: &[Dim]) -> Result<Index> {
        let bytes = product(shape) as usize * self.graph.tensors[like].bits as usize / 8;
        Ok(graph.add(self.with_data(self.like(like, shape)?, vec![0; bytes])))
    }

    pub fn list(&mut self, graph: &mut Subgraph, values: &[Dim]) -> Index {
        self.constant(graph, &[values.len() as Dim], values)
    }

    /// A list that states the shape of a part of `tensor`. A dynamic batch is taken whole.
    pub fn sizes(&mut self, graph: &mut Subgraph, tensor: TensorId, shape: &[Dim]) -> Index {
        self.list(graph, self.signature(tensor, shape).as_deref().unwrap_or(shape))
    }

    pub fn operator(
        &mut self,
        kind: &str,
        inputs: &[Index],
        outputs: &[Index],
        options: BuiltinOptions,
    ) -> Value {
        let code = self.kinds.iter().position(|known| known == kind).unwrap_or_else(|| {
            let code = schema::builtin_code(kind).expect("tenure writes only builtins");
            // The older field ends at 127, which means "see the newer".
            let fields = [(operator_code::OLD_BUILTIN, code.min(127)), (operator_code::BUILTIN, code)];
            self.codes.push(Value::Table(fields.map(|(field, code)| (field, Value::Number(code))).into()));
            self.kinds.push(kind.into());
            self.kinds.len() - 1
        });
        operator_table(
            code as u32,
            inputs,
            outputs,
            options.map(|(kind, fields)| (kind, Value::Table(fields))),
        )
    }

    /// Adds an operator to `graph`, with one output [`like`](Self::like) an old tensor, and returns that.
    pub fn then(
        &mut self,
        graph: &mut Subgraph,
        kind: &str,
        inputs: &[Index],
        (like, shape): (TensorId, &[Dim]),
        options: BuiltinOptions,
    ) -> Result<Index> {
        let output = graph.add(Value::Table(self.like(like, shape)?));
        graph.operators.push(self.operator(kind, inputs, &[output], options));
        Ok(output)
    }

    /// An old operator on other tensors.
    pub fn copy(&self, position: usize, inputs: &[Index], outputs: &[Index]) -> Result<Value> {
        let table = self.operators[position];
        let options = Some(table.byte(operator::OPTIONS_TYPE)?.into())
            .zip(table.target(operator::OPTIONS)?.map(Value::Old));
        Ok(operator_table(table.int(operator::CODE_INDEX, 0)? as u32, inputs, outputs, options))
    }

    /// Returns its index.
    pub fn add_subgraph(&mut self, graph: Subgraph, name: String, [inputs, outputs]: [Vec<Index>; 2]) -> u32 {
        let ends = vec![(subgraph::INPUTS, Value::Ints(inputs)), (subgraph::OUTPUTS, Value::Ints(outputs))];
        self.subgraphs
            .push(Value::Table([graph.lists(), ends, vec![(subgraph::NAME, Value::Text(name))]].concat()));
        self.subgraphs.len() as u32 - 1
    }

    pub fn finish(mut self, old: &[u8], mut main: Subgraph) -> Result<Vec<u8>> {
        // An unused tensor would be given room, unless it is a constant.
        while !main.vacancies.is_empty() {
            main.add(self.with_data(plain(INT32_TYPE, &[1]), vec![0; 4]));
        }
        let table = self.root.tables(model::SUBGRAPHS)?[0];
        let kept = old_fields(table, [subgraph::INPUTS, subgraph::OUTPUTS, subgraph::NAME])?;
        self.subgraphs[0] = Value::Table([main.lists(), kept].concat());
        let lists = [
            (model::OPERATOR_CODES, self.codes),
            (model::SUBGRAPHS, self.subgraphs),
            (model::BUFFERS, self.buffers),
        ];
        with_root_fields(old, self.root, lists.map(|(field, tables)| (field, Value::Tables(tables))).into())
    }
}

fn operator_table(code: u32, inputs: &[Index], outputs: &[Index], options: Option<(u32, Value)>) -> Value {
    let mut fields = vec![
        (operator::CODE_INDEX, Value::Number(code)),
        (operator::INPUTS, Value::Ints(inputs.into())),
        (operator::OUTPUTS, Value::Ints(outputs.into())),
    ];
    if let Some((kind, options)) = options {
        fields.extend([(operator::OPTIONS_TYPE, Value::Number(kind)), (operator::OPTIONS, options)]);
    }
    Value::Table(fields)
}
