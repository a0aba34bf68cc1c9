//! Ids that a spreadsheet would run as formulas, or that would not read back as they are.
//!
//! Such a cell gets an apostrophe in front, which spreadsheets take to mean text, and `%` codes for its
//! control characters and last spaces. A column marks those rows, so that an apostrophe in any other
//! is part of the id.

use std::borrow::Cow;

pub const COLUMN: &str = "ids_escaped";

pub fn is_needed(text: &str) -> bool {
    let is_formula = text.starts_with(['=', '+', '-', '@']) && text.parse::<i64>().is_err();
    is_formula
        || text.trim().trim_start_matches('\u{feff}') != text
        || text.contains(|c: char| c.is_control() && !"\n\t".contains(c))
}

/// A cell of a marked row.
pub fn escaped(text: &str) -> Cow<'_, str> {
    if !is_needed(text) && !text.starts_with('\'') {
        return text.into();
    }
    let (mut cell, end) = (String::from("'"), text.trim_end().len());
    for (at, c) in text.char_indices() {
        if c == '%' || c.is_control() || at >= end {
            cell.extend(c.encode_utf8(&mut [0; 4]).bytes().map(|byte| format!("%{byte:02X}")));
        } else {
            cell.push(c);
        }
    }
    cell.into()
}

/// The text in a cell of a marked row. `None` if a code is malformed.
pub fn unescaped(cell: &str) -> Option<Cow<'_, str>> {
    let Some(coded) = cell.strip_prefix('\'') else { return Some(cell.into()) };
    let mut pieces = coded.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok().map(Cow::from)
}
