//! CSV as people really save it: any common delimiter and line ending, a title above the
//! header, blank rows, spaces, and headings in any letter case.

mod limits;
mod lines;
mod number;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use csv::{Reader, ReaderBuilder, StringRecord, Terminator};

pub use limits::{MAX_FILE_BYTES, MAX_LINE_BYTES, MAX_LINES};

use crate::{Error, quoted};
use lines::Lines;

/// The header must be among this many first lines.
const MAX_TITLE_LINES: u64 = 100;
const DELIMITERS: [u8; 4] = *b",;\t|";

/// A cursor over the rows of a CSV file.
pub struct Table<'a> {
    file: String,
    rows: Reader<Lines<'a>>,
    decimal_comma: bool,
    headings: Vec<String>,
    row: StringRecord,
}

impl std::fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Table({}, line {})", self.file, self.line())
    }
}

impl<'a> Table<'a> {
    /// Opens a file and finds its header, as [`Table::new`] does.
    pub fn open(path: &Path, forms: &[&[&[&str]]]) -> Result<Self, Error> {
        let name = path.display().to_string();
        let refuse = |cause: String| Error { file: name.clone(), line: None, cause };
        let file = File::open(path).map_err(|error| refuse(error.to_string()))?;
        if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES) {
            return Err(refuse(format!("a file may have at most {MAX_FILE_BYTES} bytes")));
        }
        Self::new(&name, file, forms)
    }

    /// Finds the header: the first line with every column of one of the `forms`.
    ///
    /// A form lists the columns that it needs, and a column lists its names in lower case.
    pub fn new(file: &str, input: impl Read + 'a, forms: &[&[&[&str]]]) -> Result<Self, Error> {
        let mut lines = Lines::new(input);
        let refuse = |line, cause| Error { file: file.to_owned(), line, cause };
        for number in 1..=MAX_TITLE_LINES {
            let line = lines.take_line().map_err(|error| refuse(Some(number), error.to_string()))?;
            let Some(line) = line else { break };
            for delimiter in DELIMITERS {
                let cells = parser(delimiter, line.trim_start_matches('#').as_bytes()).into_records().next();
                let headings: Vec<_> =
                    cells.iter().flatten().flatten().map(|it| it.trim().to_lowercase()).collect();
                if forms.iter().any(|form| has_columns(&headings, form)) {
                    let (rows, decimal_comma) = (parser(delimiter, lines), delimiter != b',');
                    let table = Self {
                        file: file.to_owned(),
                        rows,
                        decimal_comma,
                        headings,
                        row: StringRecord::new(),
                    };
                    return table.with_distinct_headings();
                }
            }
        }
        let header = |form: &&[&[&str]]| form.iter().map(|names| names[0]).collect::<Vec<_>>().join(",");
        let headers = forms.iter().map(header).collect::<Vec<_>>().join(" or ");
        Err(refuse(None, format!("found no header with the columns {headers}")))
    }

    fn with_distinct_headings(self) -> Result<Self, Error> {
        let mut seen = std::collections::HashSet::new();
        match self.headings.iter().find(|heading| !heading.is_empty() && !seen.insert(*heading)) {
            Some(heading) => Err(self.error(format!("two columns are named {}", quoted(heading)))),
            None => Ok(self),
        }
    }

    /// Whether the header has every column of `form`.
    pub fn has_columns(&self, form: &[&[&str]]) -> bool {
        has_columns(&self.headings, form)
    }

    /// The column with the first of these names that the header has.
    pub fn column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.headings.iter().position(|heading| heading == name))
    }

    /// The header's names, in lower case.
    pub fn headings(&self) -> &[String] {
        &self.headings
    }

    /// Moves to the next row that has data. False at the end.
    pub fn advance(&mut self) -> Result<bool, Error> {
        while self.read_row()? {
            if self.is_filler() {
                continue;
            }
            if let Some(extra) = self.cells().skip(self.headings.len()).find(|cell| !cell.is_empty()) {
                return Err(self.error(format!("the cell {} has no column in the header", quoted(extra))));
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn read_row(&mut self) -> Result<bool, Error> {
        self.rows.get_mut().end_row();
        match self.rows.read_record(&mut self.row) {
            // Every line has an ending, so only an open quote makes the parser read past the last.
            Ok(true) if self.rows.get_ref().is_exhausted => Err(self.error("a quote is never closed")),
            outcome => outcome.map_err(|error| self.error(error.to_string())),
        }
    }

    fn cells(&self) -> impl Iterator<Item = &str> {
        self.row.iter().map(str::trim)
    }

    /// A blank row, a comment, an end-of-file mark, or the header again where files were joined.
    fn is_filler(&self) -> bool {
        let first = self.text(0);
        let is_remark = first.is_empty() || first.starts_with('#') || first == "\x1a";
        let is_heading =
            |(column, heading): (usize, &String)| self.text(column).eq_ignore_ascii_case(heading);
        is_remark && self.cells().skip(1).all(str::is_empty)
            || self.headings.iter().enumerate().all(is_heading)
    }

    /// The current row's cell, trimmed; empty where the row is short or the column absent.
    pub fn text(&self, column: impl Into<Option<usize>>) -> &str {
        column.into().and_then(|column| self.row.get(column)).map_or("", str::trim)
    }

    /// The cell as a whole number, or `None` where it is empty.
    pub fn optional_number<N: TryFrom<i128>>(&self, column: Option<usize>) -> Result<Option<N>, Error> {
        column.filter(|&column| !self.text(column).is_empty()).map(|column| self.number(column)).transpose()
    }

    /// The cell as a whole number.
    pub fn number<N: TryFrom<i128>>(&self, column: usize) -> Result<N, Error> {
        let (heading, text) = (&self.headings[column], self.text(column));
        if text.is_empty() {
            return Err(self.error(format!("the row has no {heading}")));
        }
        number::parse(text, self.decimal_comma)
            .and_then(|value| {
                N::try_from(value).or(Err(if value < 0 { "is negative" } else { "is too large" }))
            })
            .map_err(|fault| self.error(format!("the {heading} {} {fault}", quoted(text))))
    }

    /// Whether the file ends in the current row, with no line ending.
    pub fn is_unended(&self) -> bool {
        self.rows.get_ref().is_unended
    }

    /// How many cells the current row has.
    pub fn width(&self) -> usize {
        self.row.len()
    }

    /// The line on which the current row starts.
    pub fn line(&self) -> u64 {
        self.rows.get_ref().row_start
    }

    /// An error at the current row.
    pub fn error(&self, cause: impl Into<String>) -> Error {
        Error { file: self.file.clone(), line: Some(self.line()), cause: cause.into() }
    }
}

fn parser<R: Read>(delimiter: u8, text: R) -> Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .terminator(Terminator::Any(b'\n'))
        .has_headers(false)
        .flexible(true)
        .from_reader(text)
}

fn has_columns(headings: &[String], form: &[&[&str]]) -> bool {
    form.iter().all(|names| headings.iter().any(|heading| names.contains(&heading.as_str())))
}
