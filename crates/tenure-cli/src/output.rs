//! Standard output and tables.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::failure::Failure;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Leaves standard output to a file, which a summary would spoil. Results then go to standard error.
pub fn give_way() {
    IS_TAKEN.store(true, Relaxed);
}

/// Prints a result. A reader that has gone, like `head`, is no failure.
pub fn print(text: &str) -> Result<(), Failure> {
    let stream: &mut dyn Write = if IS_TAKEN.load(Relaxed) { &mut io::stderr() } else { &mut io::stdout() };
    match writeln!(stream, "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::bad_input(format!("standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn warn(warnings: impl IntoIterator<Item = impl std::fmt::Display>) {
    warnings.into_iter().for_each(|warning| drop(writeln!(io::stderr(), "tenure: warning: {warning}")));
}

pub fn print_json(value: &impl serde::Serialize) -> Result<(), Failure> {
    print(&serde_json::to_string_pretty(value).map_err(Failure::bad_input)?)
}

/// Lines up rows of cells: the first column on the left, the others on the right.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let cell = |(column, cell): (usize, &String)| match column {
            0 => format!("{cell:<0$}", width(0)),
            _ => format!("{cell:>0$}", width(column) + 3),
        };
        row.iter().enumerate().map(cell).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A count with its thousands marked.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
