//! A new file that is mostly an old one, whose weights are not copied until they are written.

use std::io::{self, Write};
use std::ops::Range;

/// Shorter runs of the old file are cheaper to copy than to refer to.
const LEAST_QUOTED: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Content {
    parts: Vec<Part>,
    length: u64,
}

#[derive(Clone, Debug)]
enum Part {
    New(Vec<u8>),
    Old(Range<usize>),
}

impl Content {
    /// Bytes that do not lie in `old` are copied.
    pub fn quote(old: &[u8], bytes: &[u8]) -> Self {
        if bytes.len() < LEAST_QUOTED || !old.as_ptr_range().contains(&bytes.as_ptr()) {
            return bytes.to_vec().into();
        }
        let start = bytes.as_ptr().addr() - old.as_ptr().addr();
        Self { parts: vec![Part::Old(start..start + bytes.len())], length: bytes.len() as u64 }
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        match self.parts.last_mut() {
            Some(Part::New(last)) => last.extend_from_slice(bytes),
            _ => self.parts.push(Part::New(bytes.into())),
        }
    }

    pub fn append(&mut self, other: Self) {
        for part in other.parts {
            match part {
                Part::New(bytes) => self.push(&bytes),
                Part::Old(range) => {
                    self.length += range.len() as u64;
                    self.parts.push(Part::Old(range));
                }
            }
        }
    }

    fn slices<'a>(&'a self, old: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.parts.iter().map(|part| match part {
            Part::New(bytes) => &bytes[..],
            Part::Old(range) => &old[range.clone()],
        })
    }

    pub fn write(&self, old: &[u8], output: &mut dyn Write) -> io::Result<()> {
        self.slices(old).try_for_each(|bytes| output.write_all(bytes))
    }

    pub fn to_vec(&self, old: &[u8]) -> Vec<u8> {
        self.slices(old).flatten().copied().collect()
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self { length: bytes.len() as u64, parts: vec![Part::New(bytes)] }
    }
}
