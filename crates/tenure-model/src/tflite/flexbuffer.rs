//! Reads integers from a custom operator's options, which are a FlexBuffers map.

use crate::graph::Dim;

const INT: u8 = 1;
const UINT: u8 = 2;
const MAP: u8 = 9;
/// No operator has more options, so a longer map is not searched to its end.
const MAX_KEYS: usize = 64;

/// A type's byte has the type above its two lowest bits, which give a width. Offsets point back.
pub fn integer(bytes: &[u8], name: &str) -> Option<Dim> {
    let number = |at: usize, width: usize| {
        let digits = bytes.get(at..)?.get(..width).filter(|_| width <= 8)?;
        usize::try_from(digits.iter().rfold(0, |number, &digit| number << 8 | u64::from(digit))).ok()
    };
    let follow = |at: usize, width| at.checked_sub(number(at, width)?);
    let (before, &[kind, root_width]) = bytes.split_last_chunk().filter(|(_, [kind, _])| kind >> 2 == MAP)?;
    let values = follow(before.len().checked_sub(root_width.into())?, root_width.into())?;
    let width = 1 << (kind & 3);
    let header = values.checked_sub(3 * width)?;
    let (keys, key_width) = (follow(header, width)?, number(header + width, width)?.min(8));
    let count = number(header + 2 * width, width)?.min(bytes.len());
    let key =
        |index| bytes.get(follow(keys + index * key_width, key_width)?..)?.strip_prefix(name.as_bytes());
    let index =
        (0..count.min(MAX_KEYS)).find(|&index| key(index).is_some_and(|rest| rest.starts_with(&[0])))?;
    let is_integer = matches!(bytes.get(values + count * width + index)? >> 2, INT | UINT);
    number(values + index * width, width).filter(|_| is_integer).map(|number| number as Dim)
}
