//! Lines of text from bytes, within the limits. As a reader it gives one line at a time, each ended by
//! `\n`, so that the line that the CSV parser is in stays known.

use std::fmt::Write;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::limits::{MAX_LINE_BYTES, MAX_LINES};

pub(super) struct Lines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    bytes: Vec<u8>,
    text: Cursor<String>,
    after_carriage_return: bool,
    /// The number of the line last read.
    number: u64,
    row_bytes: usize,
    /// The line on which the current row starts.
    pub row_start: u64,
    /// Whether the input ended inside the line last read.
    pub is_unended: bool,
    /// Whether a line was asked for, and there was none.
    pub is_exhausted: bool,
}

impl<'a> Lines<'a> {
    pub fn new(input: impl Read + 'a) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self {
            input: BufReader::with_capacity(1 << 16, Box::new(decoded)),
            bytes: Vec::new(),
            text: Cursor::default(),
            after_carriage_return: false,
            number: 0,
            row_bytes: 0,
            row_start: 0,
            is_unended: false,
            is_exhausted: false,
        }
    }

    /// The next line that is not empty starts a row.
    pub fn end_row(&mut self) {
        self.row_bytes = 0;
    }

    /// The next line as a row of its own, which a reader then no longer gets.
    pub fn take_line(&mut self) -> io::Result<Option<String>> {
        self.end_row();
        Ok(self.advance()?.then(|| std::mem::take(&mut self.text).into_inner()))
    }

    fn advance(&mut self) -> io::Result<bool> {
        self.number += 1;
        if self.row_bytes == 0 {
            self.row_start = self.number;
        }
        self.is_exhausted = !self.read_bytes(MAX_LINE_BYTES.saturating_sub(self.row_bytes))?;
        if self.is_exhausted {
            return Ok(false);
        }
        if self.number > MAX_LINES {
            return Err(io::Error::other(format!("a file may have at most {MAX_LINES} lines")));
        }
        // Files that were joined have a byte order mark each.
        let mark = if self.row_bytes == 0 { "\u{feff}" } else { "" };
        let bytes = self.bytes.strip_prefix(mark.as_bytes()).unwrap_or(&self.bytes);
        if self.row_bytes + bytes.len() > 0 {
            self.row_bytes += bytes.len() + 1;
        }
        self.text.set_position(0);
        let text = self.text.get_mut();
        text.clear();
        // A stray byte shows with its value, so that ids that differ only there stay different.
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            chunk
                .invalid()
                .iter()
                .try_for_each(|byte| write!(text, "\u{fffd}{byte:X}"))
                .map_err(io::Error::other)?;
        }
        text.push('\n');
        Ok(true)
    }

    fn read_bytes(&mut self, room: usize) -> io::Result<bool> {
        self.bytes.clear();
        loop {
            let chunk = self.input.fill_buf()?;
            if chunk.is_empty() {
                self.is_unended = !self.bytes.is_empty();
                return Ok(self.is_unended);
            }
            if std::mem::take(&mut self.after_carriage_return) && chunk[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = chunk.iter().position(|byte| matches!(byte, b'\n' | b'\r' | 0));
            let length = end.unwrap_or(chunk.len());
            if self.bytes.len() + length >= room {
                return Err(io::Error::other(format!("a row may have at most {MAX_LINE_BYTES} bytes")));
            }
            self.bytes.extend_from_slice(&chunk[..length]);
            match end.map(|end| chunk[end]) {
                Some(0) => return Err(io::Error::other("this is not CSV text: it has a zero byte")),
                Some(ending) => {
                    self.after_carriage_return = ending == b'\r';
                    self.input.consume(length + 1);
                    return Ok(true);
                }
                None => self.input.consume(length),
            }
        }
    }
}

impl Read for Lines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.text.fill_buf()?.is_empty() {
            self.advance()?;
        }
        self.text.read(buffer)
    }
}
