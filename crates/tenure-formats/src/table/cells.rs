//! One row's cells.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};

pub(super) struct Cells {
    delimiter: u8,
    parser: Reader,
    text: String,
    ends: Vec<usize>,
}

impl Cells {
    pub fn new(delimiter: u8) -> Self {
        // Lines are found before this, so the parser's terminator is a byte that text never has.
        let parser = ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(0)).build();
        Self { delimiter, parser, text: String::new(), ends: Vec::new() }
    }

    /// Splits `row`. False if it ends inside a quoted cell.
    pub fn split(&mut self, row: &str) -> bool {
        let mut text = std::mem::take(&mut self.text).into_bytes();
        text.resize(row.len() + 1, 0);
        self.ends.resize(row.bytes().filter(|&byte| byte == self.delimiter).count() + 2, 0);
        self.parser.reset();
        let (_, _, length, count) = self.parser.read_record(row.as_bytes(), &mut text, &mut self.ends);
        let (result, _, _, last) =
            self.parser.read_record(&[0], &mut text[length..], &mut self.ends[count..]);
        text.truncate(length);
        self.text = String::from_utf8(text).unwrap_or_default();
        self.ends.truncate(count + last);
        result == ReadRecordResult::Record || self.text.is_empty() && !row.contains('"')
    }

    /// The cell without the spaces around it; empty where the row is short.
    pub fn get(&self, column: usize) -> &str {
        let Some(&end) = self.ends.get(column) else { return "" };
        let start = column.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.text.get(start..end).unwrap_or("").trim()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.ends.len()).map(|column| self.get(column))
    }
}
