//! A program's source, as statements.

use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;

use crate::Frame;

/// No more of a file is read.
const MOST_BYTES: u64 = 1 << 20;

/// One logical line.
#[derive(Debug)]
pub struct Statement {
    /// The lines that it spans, counted from 1.
    pub lines: RangeInclusive<u32>,
    /// The spaces and tabs before it.
    pub indent: usize,
    /// Its lines as one, with only the last one's comment.
    pub text: String,
    code_bytes: usize,
}

impl Statement {
    /// Its text without the comment.
    pub fn code(&self) -> &str {
        self.text[..self.code_bytes].trim_end()
    }
}

/// The statements of a file, in order.
#[derive(Debug, Default)]
pub struct Source(pub Vec<Statement>);

impl Source {
    /// A file that cannot be read has none.
    pub fn read(path: &str, is_python: bool) -> Self {
        let mut bytes = Vec::new();
        let file = Path::new(path).is_file().then(|| File::open(path).ok()).flatten();
        file.map(|file| file.take(MOST_BYTES).read_to_end(&mut bytes));
        Self::parse(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'), is_python)
    }

    /// In any language but Python, each line is a statement.
    pub fn parse(text: &str, is_python: bool) -> Self {
        let (mut statements, mut scanner, mut goes_on) = (Vec::<Statement>::new(), Scanner::default(), false);
        for (number, whole) in (1..).zip(text.lines()) {
            let line = whole.trim();
            if !goes_on {
                let indent = whole.len() - whole.trim_start().len();
                statements.push(Statement {
                    lines: number..=number,
                    indent,
                    text: String::new(),
                    code_bytes: 0,
                });
            }
            let code = if is_python { scanner.code_of(line) } else { line };
            goes_on = is_python && (scanner.is_open() || code.ends_with('\\'));
            let Some(last) = statements.last_mut() else { continue };
            if !(last.text.is_empty()
                || last.text.ends_with(['(', '[', '{'])
                || line.starts_with([')', ']', '}', '.']))
            {
                last.text.push(' ');
            }
            let shown = if goes_on { code.trim_end_matches('\\').trim_end() } else { line };
            last.code_bytes = last.text.len() + code.len().min(shown.len());
            last.text.push_str(shown);
            last.lines = *last.lines.start()..=number;
        }
        statements.retain(|statement| statement.code_bytes > 0);
        Self(statements)
    }

    /// The index of the statement that a line lies in.
    pub fn find(&self, line: u32) -> Option<usize> {
        let index = self.0.partition_point(|statement| *statement.lines.end() < line);
        self.0.get(index)?.lines.contains(&line).then_some(index)
    }

    /// As much of that statement as a frame may hold.
    pub fn text_at(&self, line: u32) -> Option<String> {
        self.find(line).map(|index| Frame::clip(&self.0[index].text))
    }
}

/// Follows Python's brackets and strings from line to line.
#[derive(Default)]
struct Scanner {
    depth: usize,
    quote: Option<&'static str>,
}

impl Scanner {
    fn is_open(&self) -> bool {
        self.depth > 0 || self.quote.is_some()
    }

    /// The next line, up to its comment.
    fn code_of<'a>(&mut self, line: &'a str) -> &'a str {
        let mut at = 0;
        while let rest @ [byte, ..] = &line.as_bytes()[at.min(line.len())..] {
            let starts = |quote: &&str| rest.starts_with(quote.as_bytes());
            let mut length = 1;
            match (self.quote, byte) {
                (Some(_), b'\\') => length = 2,
                (Some(quote), _) if starts(&quote) => (self.quote, length) = (None, quote.len()),
                (None, b'#') => return &line[..at],
                (None, b'(' | b'[' | b'{') => self.depth += 1,
                (None, b')' | b']' | b'}') => self.depth = self.depth.saturating_sub(1),
                (None, b'"' | b'\'') => {
                    self.quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(starts);
                    length = self.quote.map_or(1, str::len);
                }
                _ => {}
            }
            at += length;
        }
        self.quote = self.quote.filter(|quote| quote.len() > 1 || line.ends_with('\\'));
        line
    }
}
