//! Reads a file without its large weights, which are nearly all of it and decide no shape.

use std::fs::File;
use std::io::{BufReader, Read};

use super::proto::{GRAPH_INITIALIZER, MODEL_GRAPH, TENSOR_RAW_DATA};
use super::value::MAX_INDICES;
use super::wire::{Header, MAX_HEADER_BYTES, push_varint};

/// The largest constant whose values are ever used.
const LARGEST_KEPT: u64 = 8 * MAX_INDICES as u64;

/// The same model with those weights empty, read from the file's present position. `None` if
/// anything is amiss, which reading the whole file then explains.
pub fn without_weights(file: &File, length: u64) -> Option<Vec<u8>> {
    copy(&mut BufReader::new(file), length, &[MODEL_GRAPH, GRAPH_INITIALIZER, TENSOR_RAW_DATA])
}

/// Copies a message, but for large fields at the end of this path of field numbers.
fn copy(input: &mut BufReader<&File>, mut left: u64, path: &[u64]) -> Option<Vec<u8>> {
    let (mut output, mut start) = (Vec::new(), Vec::new());
    while left > 0 {
        start.clear();
        let peeked = input.take(MAX_HEADER_BYTES).read_to_end(&mut start).ok()?;
        let Header { key, bytes, length } = Header::read(&start).ok()?;
        input.seek_relative(bytes as i64 - peeked as i64).ok()?;
        left = left.checked_sub(length.checked_add(bytes as u64)?)?;
        match *path {
            [last] if key >> 3 == last && length > LARGEST_KEPT => input.seek_relative(length as i64).ok()?,
            [next, ref rest @ ..] if key >> 3 == next && length > LARGEST_KEPT => {
                let inner = copy(input, length, rest)?;
                output.try_reserve(MAX_HEADER_BYTES as usize + inner.len()).ok()?;
                push_varint(&mut output, key);
                push_varint(&mut output, inner.len() as u64);
                output.extend(inner);
            }
            _ => {
                output.try_reserve(bytes + length as usize).ok()?;
                output.extend(&start[..bytes]);
                input.take(length).read_to_end(&mut output).ok().filter(|&read| read as u64 == length)?;
            }
        }
    }
    Some(output)
}
