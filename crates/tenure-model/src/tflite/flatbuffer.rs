//! Reads flatbuffers with every offset checked. The `flatbuffers` crate needs `unsafe` and the whole
//! schema for that, and does not tell where a field lies, which embedding needs.

use std::cell::Cell;

use crate::Error;
use crate::error::Result;

pub struct File<'a> {
    bytes: &'a [u8],
    /// The bytes of lists that may still be read. Tables can share a list, so without this a small
    /// file could ask for any amount of work and memory.
    allowance: Cell<usize>,
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    file: &'a File<'a>,
    pub position: usize,
    /// Each field's offset in the table, in two bytes.
    fields: &'a [u8],
}

impl<'a> File<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, allowance: Cell::new(bytes.len().saturating_mul(4).saturating_add(1 << 20)) }
    }

    pub fn root(&'a self) -> Result<Table<'a>> {
        self.table(self.follow(0)?)
    }

    pub fn slice(&self, start: usize, length: usize) -> Result<&'a [u8]> {
        self.bytes.get(start..).and_then(|rest| rest.get(..length)).ok_or_else(|| {
            let end = self.bytes.len();
            Error::damaged(format_args!("it refers to {length} bytes at {start}, but ends at {end}"))
        })
    }

    fn array<const N: usize>(&self, at: usize) -> Result<[u8; N]> {
        self.slice(at, N).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }

    fn follow(&self, at: usize) -> Result<usize> {
        Ok(at.saturating_add(u32::from_le_bytes(self.array(at)?) as usize))
    }

    fn table(&'a self, position: usize) -> Result<Table<'a>> {
        let back = i32::from_le_bytes(self.array(position)?);
        let vtable = position.checked_add_signed(-(back as isize)).unwrap_or(usize::MAX);
        let vtable_bytes = u16::from_le_bytes(self.array(vtable)?) as usize;
        self.slice(position, u16::from_le_bytes(self.array(vtable + 2)?).into())?;
        Ok(Table { file: self, position, fields: self.slice(vtable + 4, vtable_bytes.saturating_sub(4))? })
    }

    pub fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.allowance.get().checked_sub(bytes);
        self.allowance.set(left.ok_or_else(|| Error::damaged("its tables repeat far more than it holds"))?);
        Ok(())
    }
}

impl<'a> Table<'a> {
    /// Whether it lacks this field and all later ones.
    pub fn ends_before(&self, field: usize) -> bool {
        (field..self.fields.len() / 2).all(|field| self.locate(field).is_none())
    }

    /// Where the field lies in the file, unless it is absent.
    pub fn locate(&self, field: usize) -> Option<usize> {
        let offset = u16::from_le_bytes(*self.fields.as_chunks().0.get(field)?);
        (offset != 0).then_some(self.position + offset as usize)
    }

    /// Where the table, list or string that the field refers to lies.
    pub fn target(&self, field: usize) -> Result<Option<usize>> {
        self.locate(field).map(|at| self.file.follow(at)).transpose()
    }

    fn scalar<const N: usize>(&self, field: usize, default: [u8; N]) -> Result<[u8; N]> {
        self.locate(field).map_or(Ok(default), |at| self.file.array(at))
    }

    pub fn byte(&self, field: usize) -> Result<u8> {
        self.scalar(field, [0]).map(u8::from_le_bytes)
    }

    pub fn int(&self, field: usize, default: i32) -> Result<i32> {
        self.scalar(field, default.to_le_bytes()).map(i32::from_le_bytes)
    }

    pub fn long(&self, field: usize) -> Result<u64> {
        self.scalar(field, [0; 8]).map(u64::from_le_bytes)
    }

    pub fn table(&self, field: usize) -> Result<Option<Self>> {
        self.target(field)?.map(|at| self.file.table(at)).transpose()
    }

    /// The content of a list whose items have `width` bytes, and where it starts. An absent list is empty.
    pub fn list(&self, field: usize, width: usize) -> Result<(usize, &'a [u8])> {
        let Some(at) = self.target(field)? else { return Ok((0, &[])) };
        let count = u32::from_le_bytes(self.file.array(at)?) as usize;
        Ok((at + 4, self.file.slice(at + 4, count.saturating_mul(width))?))
    }

    pub fn bytes(&self, field: usize) -> Result<&'a [u8]> {
        Ok(self.list(field, 1)?.1)
    }

    pub fn text(&self, field: usize) -> Result<String> {
        let (start, bytes) = self.list(field, 1)?;
        self.file.slice(start + bytes.len(), 1)?;
        self.file.spend(bytes.len())?;
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn ints(&self, field: usize) -> Result<Vec<i32>> {
        let bytes = self.list(field, 4)?.1;
        self.file.spend(bytes.len())?;
        Ok(ints(bytes).collect())
    }

    pub fn tables(&self, field: usize) -> Result<Vec<Self>> {
        let (start, bytes) = self.list(field, 4)?;
        self.file.spend(bytes.len())?;
        (start..start + bytes.len()).step_by(4).map(|at| self.file.table(self.file.follow(at)?)).collect()
    }
}

pub fn ints(bytes: &[u8]) -> impl Iterator<Item = i32> {
    bytes.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word))
}
