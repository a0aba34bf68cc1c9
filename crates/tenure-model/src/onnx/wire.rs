//! The protocol buffer encoding, read in place: no length in the file causes an allocation.

use crate::Error;
use crate::error::Result;

/// A key and a length, of ten bytes each.
pub const MAX_HEADER_BYTES: u64 = 20;

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub number: u64,
    /// The field as stored, with its key.
    pub record: &'a [u8],
    /// What follows the key and any length. Repeated numbers, packed or not, are thus read alike.
    pub bytes: &'a [u8],
}

impl<'a> Field<'a> {
    pub fn int(mut self) -> Result<i64> {
        varint(&mut self.bytes).map(|value| value as i64)
    }

    pub fn ints(mut self) -> impl Iterator<Item = Result<i64>> {
        std::iter::from_fn(move || (!self.bytes.is_empty()).then(|| Ok(varint(&mut self.bytes)? as i64)))
    }

    pub fn floats(self) -> impl Iterator<Item = f64> {
        self.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into())
    }

    pub fn text(self) -> Result<&'a str> {
        str::from_utf8(self.bytes).map_err(|_| Error::damaged("a name is not UTF-8"))
    }
}

/// A message's fields. They end after the first error.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<Field<'_>>> {
    std::iter::from_fn(move || {
        (!message.is_empty()).then(|| field(&mut message).inspect_err(|_| message = &[]))
    })
}

/// What comes before a field's content.
pub struct Header {
    pub key: u64,
    /// Its own size.
    pub bytes: usize,
    /// The content's size.
    pub length: u64,
}

impl Header {
    pub fn read(start: &[u8]) -> Result<Self> {
        let mut input = start;
        let key = varint(&mut input)?;
        let length = match key & 7 {
            0 => varint_length(input)? as u64,
            1 => 8,
            2 => varint(&mut input)?,
            5 => 4,
            kind => return Err(Error::damaged(format_args!("a field has the unknown encoding {kind}"))),
        };
        Ok(Self { key, bytes: start.len() - input.len(), length })
    }
}

fn field<'a>(input: &mut &'a [u8]) -> Result<Field<'a>> {
    let Header { key, bytes, length } = Header::read(input)?;
    let left = input.len() - bytes;
    if length > left as u64 {
        return Err(Error::damaged(format_args!("a field of {length} bytes starts {left} before the end")));
    }
    let record;
    (record, *input) = input.split_at(bytes + length as usize);
    Ok(Field { number: key >> 3, record, bytes: &record[bytes..] })
}

pub fn push_varint(output: &mut Vec<u8>, mut value: u64) {
    while value > 0x7f {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

fn varint_length(input: &[u8]) -> Result<usize> {
    let last = input.iter().take(10).position(|byte| byte & 0x80 == 0);
    last.map(|last| last + 1).ok_or_else(|| Error::damaged("a number does not end"))
}

fn varint(input: &mut &[u8]) -> Result<u64> {
    let length = varint_length(input).inspect_err(|_| *input = &[])?;
    let value = input[..length].iter().rev().fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f));
    *input = &input[length..];
    Ok(value)
}
