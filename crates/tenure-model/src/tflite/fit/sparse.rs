//! Makes a sparse tensor's content dense.
//!
//! The format cuts some axes into blocks, which adds an axis for each, and stores all axes as levels of a tree, in
//! any order. A level holds every index, or lists those that each of its parents has.

use crate::graph::Tensor;
use crate::tflite::flatbuffer::Table;
use crate::tflite::schema::{dimension, sparsity};

struct Level {
    axis: usize,
    size: usize,
    /// How far one step moves along that axis of the dense tensor.
    step: usize,
    /// Where each parent's indices start, and the indices.
    lists: Option<[Vec<usize>; 2]>,
}

struct Walk<'a> {
    values: std::slice::ChunksExact<'a, u8>,
    /// In bytes, by axis.
    strides: Vec<usize>,
    dense: Vec<u8>,
    /// Segments may overlap in a damaged file, so the walk ends after this many more steps.
    allowance: usize,
}

/// `None` if the description is damaged or from a newer schema.
pub fn densify(tensor: &Tensor, description: Table, values: &[u8]) -> Option<Vec<u8>> {
    let shape: Vec<_> = tensor.shape.iter().map(|&size| size as usize).collect();
    let (levels, width) = (levels(&shape, description)?, tensor.bits as usize / 8);
    if width == 0 || tensor.bytes() == 0 {
        return None;
    }
    let mut walk = Walk {
        values: values.chunks_exact(width),
        strides: (1..=shape.len()).map(|next| width * shape[next..].iter().product::<usize>()).collect(),
        dense: vec![0; tensor.bytes() as usize],
        allowance: tensor.bytes() as usize * (levels.len() + 1),
    };
    walk.visit(&levels, 0, 0)?;
    Some(walk.dense)
}

fn levels(shape: &[usize], description: Table) -> Option<Vec<Level>> {
    let list = |field| -> Option<Vec<usize>> {
        description.ints(field).ok()?.into_iter().map(|it| it.try_into().ok()).collect()
    };
    let (order, blocked) = (list(sparsity::TRAVERSAL_ORDER)?, list(sparsity::BLOCK_MAP)?);
    let (tables, count) = (description.tables(sparsity::DIMENSIONS).ok()?, shape.len() + blocked.len());
    let is_known = description.ends_before(sparsity::FIELD_COUNT) && blocked.len() <= shape.len();
    if !is_known || order.len() != count || tables.len() != count {
        return None;
    }
    let place = |axis| order.iter().position(|&it| it == axis);
    // The axis, size and step of each level, before they are put in order.
    let mut axes: Vec<_> = shape.iter().enumerate().map(|(axis, &size)| (axis, size, 1)).collect();
    for (inner, &axis) in (shape.len()..).zip(&blocked) {
        let block = usize::try_from(tables[place(inner)?].int(dimension::DENSE_SIZE, 0).ok()?).ok()?;
        axes[axis] = (axis, shape.get(axis)?.checked_div(block)?, block);
        axes.push((axis, block, 1));
    }
    let level = |(&at, &table): (&usize, &Table)| {
        let &(axis, size, step) = axes.get(at)?;
        let lists = match table.byte(dimension::FORMAT).ok()? {
            0 => None,
            1 => Some([indices(table, dimension::SEGMENTS)?, indices(table, dimension::INDICES)?]),
            _ => return None,
        };
        Some(Level { axis, size, step, lists })
    };
    order.iter().zip(&tables).map(level).collect()
}

/// A union of lists with 32, 16 or 8 bits to an item. Its kind is in the field before it.
fn indices(table: Table, field: usize) -> Option<Vec<usize>> {
    let width = *[4, 2, 1].get(usize::from(table.byte(field - 1).ok()?).checked_sub(1)?)?;
    let (_, bytes) = table.table(field).ok()??.list(0, width).ok()?;
    let number = |item: &[u8]| item.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte));
    Some(bytes.chunks_exact(width).map(number).collect())
}

impl Walk<'_> {
    fn visit(&mut self, levels: &[Level], parent: usize, offset: usize) -> Option<()> {
        self.allowance = self.allowance.checked_sub(1)?;
        let Some((level, inner)) = levels.split_first() else {
            let value = self.values.next()?;
            self.dense.get_mut(offset..offset + value.len())?.copy_from_slice(value);
            return Some(());
        };
        let stride = level.step * self.strides[level.axis];
        let Some([segments, indices]) = &level.lists else {
            let first = parent.checked_mul(level.size)?;
            return (0..level.size).try_for_each(|at| self.visit(inner, first + at, offset + at * stride));
        };
        (*segments.get(parent)?..*segments.get(parent + 1)?).try_for_each(|child| {
            let at = indices.get(child).filter(|&&at| at < level.size)?;
            self.visit(inner, child, offset + at * stride)
        })
    }
}
