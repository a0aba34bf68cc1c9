//! CSV as people really save it: any common delimiter, encoding and line ending, a title above the
//! header, blank rows, spaces, and headings in any letter case.

mod cells;
mod lines;
mod number;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Error, quoted};
use cells::Cells;
use lines::Lines;

/// The longest row.
pub const MAX_LINE_BYTES: usize = 1 << 20;
/// The most lines in a file.
pub const MAX_LINES: u64 = 50_000_000;
/// The largest file.
pub const MAX_FILE_BYTES: u64 = 2 << 30;
/// The header must be among this many first lines.
const MAX_TITLE_LINES: u64 = 100;
const DELIMITERS: [u8; 4] = *b",;\t|";

/// A cursor over the rows of a CSV file.
pub struct Table<'a> {
    file: String,
    lines: Lines<'a>,
    decimal_comma: bool,
    headings: Vec<String>,
    text: String,
    cells: Cells,
    line: u64,
}

impl std::fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Table({}, line {})", self.file, self.line)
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
        let mut table = Self {
            file: file.to_owned(),
            lines: Lines::new(input),
            decimal_comma: false,
            headings: Vec::new(),
            text: String::new(),
            cells: Cells::new(b','),
            line: 0,
        };
        while table.line < MAX_TITLE_LINES && table.start_row()? {
            for delimiter in DELIMITERS {
                table.cells = Cells::new(delimiter);
                table.cells.split(table.text.trim_start_matches('#'));
                table.headings = table.cells.iter().map(str::to_lowercase).collect();
                if forms.iter().any(|form| table.has_columns(form)) {
                    table.decimal_comma = delimiter != b',';
                    return table.with_distinct_headings();
                }
            }
        }
        let header = |form: &&[&[&str]]| form.iter().map(|names| names[0]).collect::<Vec<_>>().join(",");
        let headers = forms.iter().map(header).collect::<Vec<_>>().join(" or ");
        let cause = format!("found no header with the columns {headers}");
        Err(Error { file: table.file, line: None, cause })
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
        form.iter().all(|names| self.column(names).is_some())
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
        while self.start_row()? {
            while !self.cells.split(&self.text) {
                self.finish_quoted_cell()?;
            }
            if self.is_filler() {
                continue;
            }
            if let Some(extra) = self.cells.iter().skip(self.headings.len()).find(|cell| !cell.is_empty()) {
                return Err(self.error(format!("the cell {} has no column in the header", quoted(extra))));
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn start_row(&mut self) -> Result<bool, Error> {
        self.text.clear();
        self.line = self.lines.number + 1;
        self.append_line()
    }

    fn append_line(&mut self) -> Result<bool, Error> {
        self.lines.append_to(&mut self.text).map_err(|error| self.error(error.to_string()))
    }

    /// Reads on until the quotes pair up, so that a long cell is not split again for each line.
    fn finish_quoted_cell(&mut self) -> Result<(), Error> {
        loop {
            self.text.push('\n');
            let start = self.text.len();
            if !self.append_line()? {
                return Err(self.error("a quote is never closed"));
            }
            if self.text[start..].matches('"').count() % 2 == 1 {
                return Ok(());
            }
        }
    }

    /// A blank row, a comment, an end-of-file mark, or the header again where files were joined.
    fn is_filler(&self) -> bool {
        let first = self.cells.get(0);
        let is_remark = first.is_empty() || first.starts_with('#') || first == "\x1a";
        let is_heading = |(column, heading): (usize, &String)| {
            self.cells.get(column).trim_start_matches('\u{feff}').eq_ignore_ascii_case(heading)
        };
        is_remark && self.cells.iter().skip(1).all(str::is_empty)
            || self.headings.iter().enumerate().all(is_heading)
    }

    /// The current row's cell, trimmed; empty where the row is short or the column absent.
    pub fn text(&self, column: impl Into<Option<usize>>) -> &str {
        column.into().map_or("", |column| self.cells.get(column))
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
        self.lines.is_unended
    }

    /// How many cells the current row has.
    pub fn width(&self) -> usize {
        self.cells.iter().count()
    }

    /// The line on which the current row starts.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// An error at the current row.
    pub fn error(&self, cause: impl Into<String>) -> Error {
        Error { file: self.file.clone(), line: Some(self.line), cause: cause.into() }
    }
}
