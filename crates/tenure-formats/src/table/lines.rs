//! Lines of text from bytes in any encoding and line ending that an editor or spreadsheet saves.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{MAX_LINE_BYTES, MAX_LINES};

pub(super) struct Lines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    bytes: Vec<u8>,
    after_carriage_return: bool,
    /// The number of the line last read.
    pub number: u64,
    /// Whether the input ended inside that line.
    pub is_unended: bool,
}

impl<'a> Lines<'a> {
    pub fn new(input: impl Read + 'a) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let input = BufReader::with_capacity(1 << 16, Box::new(decoded) as Box<dyn Read>);
        Self { input, bytes: Vec::new(), after_carriage_return: false, number: 0, is_unended: false }
    }

    /// Appends the next line to `text`, without its ending. False at the end of the input.
    pub fn append_to(&mut self, text: &mut String) -> io::Result<bool> {
        self.number += 1;
        if !self.read_bytes(MAX_LINE_BYTES.saturating_sub(text.len()))? {
            return Ok(false);
        }
        if self.number > MAX_LINES {
            return Err(io::Error::other(format!("a file may have at most {MAX_LINES} lines")));
        }
        match str::from_utf8(&self.bytes) {
            Ok(line) => text.push_str(line),
            Err(_) => text.push_str(&encoding_rs::WINDOWS_1252.decode_without_bom_handling(&self.bytes).0),
        }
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
