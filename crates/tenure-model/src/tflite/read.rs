//! From the flatbuffer to a graph. Tensors keep the file's order, one subgraph after another.

use std::collections::HashSet;

use super::demand::Demand;
use super::flatbuffer::{File, Table};
use super::kernels::{Kernel, Operand};
use super::operators;
use super::resources::Resources;
use super::schema::{self, buffer, metadata, model, operator, operator_code, signature, subgraph, tensor};
use crate::error::Result;
use crate::graph::{Dim, Graph, MAX_ITEMS, Operator, Scratch, Storage, Subgraph, Tensor, label};
use crate::{Error, Kernels, Options, Target};

/// Marks a model whose weights any kernel may unpack into scratch.
const COMPRESSION_ENTRY: &str = "COMPRESSION_METADATA";

/// The graph, and what else decides the size of the arena.
#[derive(Default)]
pub struct Contents {
    pub graph: Graph,
    /// By subgraph and operator. Without a target there are none.
    pub demands: Vec<Vec<Demand>>,
    /// By tensor: its type.
    pub elements: Vec<u8>,
    /// By tensor: how many scales it has.
    pub scales: Vec<u64>,
    pub resources: Resources,
}

pub fn read(bytes: &[u8]) -> Result<Graph> {
    Ok(with_entries(contents(bytes, None)?.graph))
}

pub fn read_with(bytes: &[u8], options: &Options) -> Result<Graph> {
    match options.target {
        None => read(bytes),
        Some(target) if target != Target::X86_64 && options.kernels == Kernels::Reference => {
            Err(Error::bad_input(format!(
                "--kernels reference does not suit {target}, whose CMSIS-NN kernels would compute wrong results"
            )))
        }
        Some(target) => read_for(bytes, target),
    }
}

/// Each operator's scratch is that of the target's kernel.
pub fn read_for(bytes: &[u8], target: Target) -> Result<Graph> {
    Ok(with_entries(contents(bytes, Some(target))?.graph))
}

/// A subgraph that no operator calls belongs to another signature, which the program may run.
fn with_entries(mut graph: Graph) -> Graph {
    let called: HashSet<_> = graph.operators().flat_map(|operator| operator.calls.clone()).collect();
    graph.entries = (1..graph.subgraphs.len()).filter(|index| !called.contains(index)).collect();
    graph
}

pub fn contents(bytes: &[u8], target: Option<Target>) -> Result<Contents> {
    inspect(bytes, target, &mut |_| {})
}

/// `visit` sees every operator, in the file's order.
pub fn inspect(bytes: &[u8], target: Option<Target>, visit: &mut dyn FnMut(&Kernel)) -> Result<Contents> {
    let file = File::new(bytes);
    let root = file.root()?;
    check_other_parts(root)?;
    let subgraphs = root.tables(model::SUBGRAPHS)?;
    if subgraphs.is_empty() {
        return Err(Error::bad_input("the model has no graph"));
    }
    let entries = root.tables(model::METADATA)?;
    let entry_names = entries.iter().map(|entry| entry.text(metadata::NAME)).collect::<Result<Vec<_>>>()?;
    let mut reader = Reader {
        file: &file,
        codes: root
            .tables(model::OPERATOR_CODES)?
            .into_iter()
            .map(|it| Ok((it, code(it)?)))
            .collect::<Result<_>>()?,
        buffers: root
            .tables(model::BUFFERS)?
            .into_iter()
            .map(|b| content(&file, b))
            .collect::<Result<_>>()?,
        subgraph_count: subgraphs.len(),
        is_compressed: entry_names.iter().any(|name| name == COMPRESSION_ENTRY),
        operator_count: 0,
        target,
        visit,
        contents: Contents::default(),
    };
    subgraphs.into_iter().try_for_each(|table| reader.subgraph(table))?;
    let mut contents = reader.contents;
    contents.graph.warnings.extend(stale_shape(&contents.graph));
    Ok(contents)
}

/// Says why the stored shapes cannot be trusted, if so.
pub fn stale_shape(graph: &Graph) -> Option<String> {
    let operator = graph.operators().find(|operator| operator.outgrows_output)?;
    Some(format!("{} makes a larger output than the stored shape, so no plan can hold", operator.label()))
}

/// Planning needs none of these, but a file that is cut short in them is still broken.
fn check_other_parts(root: Table) -> Result<()> {
    root.text(model::DESCRIPTION)?;
    for table in root.tables(model::SIGNATURES)? {
        table.text(signature::KEY)?;
        for field in [signature::INPUTS, signature::OUTPUTS] {
            table.tables(field)?.iter().try_for_each(|end| end.text(signature::TENSOR_NAME).map(drop))?;
        }
    }
    Ok(())
}

/// An operator's kind, and whether it is a builtin that we know.
pub fn code(table: Table) -> Result<(String, bool)> {
    let code = table.int(operator_code::BUILTIN, 0)?.max(table.byte(operator_code::OLD_BUILTIN)?.into());
    let custom = table.text(operator_code::CUSTOM)?;
    Ok(match schema::builtin_name(code) {
        Some("CUSTOM") => (custom, false),
        Some(name) => (name.into(), true),
        None => (format!("BUILTIN_{code}"), false),
    })
}

pub fn content<'a>(file: &File<'a>, table: Table<'a>) -> Result<&'a [u8]> {
    let size = |field| table.long(field).map(|number| usize::try_from(number).unwrap_or(usize::MAX));
    match size(buffer::OFFSET)? {
        0 | 1 => table.bytes(buffer::DATA),
        offset => file.slice(offset, size(buffer::SIZE)?),
    }
}

pub fn item<'a, T>(list: &'a [T], index: i32, what: &str) -> Result<&'a T> {
    let found = usize::try_from(index).ok().and_then(|index| list.get(index));
    found.ok_or_else(|| Error::damaged(format_args!("it refers to {what} {index}, of {}", list.len())))
}

struct Reader<'a> {
    file: &'a File<'a>,
    codes: Vec<(Table<'a>, (String, bool))>,
    buffers: Vec<&'a [u8]>,
    subgraph_count: usize,
    is_compressed: bool,
    operator_count: usize,
    target: Option<Target>,
    visit: &'a mut dyn FnMut(&Kernel),
    contents: Contents,
}

impl<'a> Reader<'a> {
    fn subgraph(&mut self, table: Table<'a>) -> Result<()> {
        let tensors = table.tables(subgraph::TENSORS)?.into_iter().enumerate();
        let operands = tensors.map(|(index, table)| self.tensor(index, table)).collect::<Result<Vec<_>>>()?;
        let ends = |field| {
            let ends = operands_at(table, field, &operands)?;
            Ok::<Vec<_>, Error>(ends.into_iter().flatten().collect())
        };
        let (inputs, outputs) = (ends(subgraph::INPUTS)?, ends(subgraph::OUTPUTS)?);
        for input in inputs
            .iter()
            .filter(|input| input.signature.contains(&-1) && self.contents.graph.subgraphs.is_empty())
        {
            let Tensor { name, shape, .. } = &self.contents.graph.tensors[input.id];
            let warning =
                format!("the input {name:?} is dynamic, and is planned at its stored shape, {shape:?}");
            self.contents.graph.warnings.push(warning);
        }
        self.contents.elements.extend(operands.iter().map(|operand| operand.element));
        self.contents.scales.extend(operands.iter().map(Operand::scales));
        self.contents.demands.push(Vec::new());
        let operators = table.tables(subgraph::OPERATORS)?.into_iter().enumerate();
        let operators = operators
            .map(|(position, table)| self.operator(position, table, &operands))
            .collect::<Result<_>>()?;
        let [inputs, outputs] = [inputs, outputs].map(|ends| ends.iter().map(|end| end.id).collect());
        self.contents.graph.subgraphs.push(Subgraph {
            name: table.text(subgraph::NAME)?,
            inputs,
            outputs,
            operators,
        });
        Ok(())
    }

    fn tensor(&mut self, index: usize, table: Table<'a>) -> Result<Operand<'a>> {
        let (name, element) = (table.text(tensor::NAME)?, table.byte(tensor::TYPE)?);
        let data = match table.int(tensor::BUFFER, 0)? {
            0 => self.buffers.first().copied().unwrap_or_default(),
            buffer => item(&self.buffers, buffer, "buffer")?,
        };
        // A resource's handle points into its kernel's own state.
        let storage = if table.byte(tensor::IS_VARIABLE)? != 0 || element == schema::RESOURCE_TYPE {
            Storage::Variable
        } else if !data.is_empty() || table.int(tensor::EXTERNAL_BUFFER, 0)? != 0 {
            Storage::Constant
        } else {
            Storage::Arena
        };
        let bits =
            schema::element_bits(element).or((storage != Storage::Arena).then_some(0)).ok_or_else(|| {
                Error::bad_input(format!(
                    "tensor {index}, {name:?}, has the type {element}, whose size is not fixed"
                ))
            })?;
        let quantization = match table.table(tensor::QUANTIZATION)? {
            Some(table) => [
                table.list(schema::quantization::SCALE, 4)?.1,
                table.list(schema::quantization::ZERO_POINT, 8)?.1,
            ],
            None => Default::default(),
        };
        let shape = table.ints(tensor::SHAPE)?.into_iter().map(Dim::from).collect();
        let subgraph = self.contents.graph.subgraphs.len();
        let id = self.contents.graph.add_tensor(Tensor {
            name,
            subgraph,
            index: Some(index),
            shape,
            bits,
            storage,
        })?;
        let signature = table.ints(tensor::SHAPE_SIGNATURE)?;
        Ok(Operand { id, table, element, quantization, data, signature })
    }

    fn operator(&mut self, position: usize, table: Table<'a>, operands: &[Operand<'a>]) -> Result<Operator> {
        self.operator_count += 1;
        if self.operator_count > MAX_ITEMS {
            return Err(Error::too_many(MAX_ITEMS, "operators"));
        }
        let (code, (kind, is_known)) =
            item(&self.codes, table.int(operator::CODE_INDEX, 0)?, "operator code")?;
        self.file.spend(kind.len())?;
        let kernel = Kernel {
            graph: &self.contents.graph,
            kind,
            builtin: is_known.then_some(kind),
            table,
            code: *code,
            options: table.table(operator::OPTIONS)?,
            custom_options: table.bytes(operator::CUSTOM_OPTIONS)?,
            inputs: operands_at(table, operator::INPUTS, operands)?,
            outputs: operands_at(table, operator::OUTPUTS, operands)?,
        };
        (self.visit)(&kernel);
        let mut scratch = if self.is_compressed { Scratch::Unknown } else { operators::scratch(&kernel) };
        if let Some(target) = self.target {
            let mut demand = operators::demand(&kernel, target);
            demand.is_known &= !self.is_compressed;
            demand.prepared.extend(self.contents.resources.note(&kernel)?);
            scratch = demand.room();
            self.contents.demands[self.contents.graph.subgraphs.len()].push(demand);
        }
        let callee = |index: i32| {
            usize::try_from(index).ok().filter(|&index| index < self.subgraph_count).ok_or_else(|| {
                Error::damaged(format_args!(
                    "{} calls the missing subgraph {index}",
                    label(kind, "", position)
                ))
            })
        };
        let ids =
            |operands: &[Option<&Operand>]| operands.iter().flatten().map(|operand| operand.id).collect();
        Ok(Operator {
            kind: kind.clone(),
            position,
            reads: ids(&kernel.inputs),
            writes: ids(&kernel.outputs),
            calls: operators::calls(&kernel)?.into_iter().map(callee).collect::<Result<_>>()?,
            sharing: operators::sharing(&kernel),
            scratch,
            stateful: operators::is_stateful(&kernel),
            outgrows_output: operators::outgrows_output(&kernel),
            ..Operator::default()
        })
    }
}

/// The tensors that a list of indices names. -1 stands for an omitted one.
fn operands_at<'a, 'b>(
    table: Table,
    field: usize,
    operands: &'b [Operand<'a>],
) -> Result<Vec<Option<&'b Operand<'a>>>> {
    let operand = |index| (index != -1).then(|| item(operands, index, "tensor")).transpose();
    table.ints(field)?.into_iter().map(operand).collect()
}
