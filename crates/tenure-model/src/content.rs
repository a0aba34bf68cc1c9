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
    /// `bytes` must lie in `old`.
    pub fn quote(old: &[u8], bytes: &[u8]) -> Self {
        if bytes.len() < LEAST_QUOTED {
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

    pub fn write(&self, old: &[u8], output: &mut dyn Write) -> io::Result<()> {
        self.parts.iter().try_for_each(|part| match part {
            Part::New(bytes) => output.write_all(bytes),
            Part::Old(range) => output.write_all(&old[range.clone()]),
        })
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self { length: bytes.len() as u64, parts: vec![Part::New(bytes)] }
    }
}
