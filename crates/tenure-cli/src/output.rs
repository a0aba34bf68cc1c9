//! Standard output, tables, and files that are replaced whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::failure::Failure;

/// Prints a result. A reader that has gone, like `head`, is no failure.
pub fn print(text: &str) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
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

/// Writes a file beside `path` and renames it into place, so that a failure leaves the old one.
pub fn replace_file(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Failure> {
    let write_all = |file: &File| {
        let mut output = BufWriter::new(file);
        write(&mut output).and_then(|()| output.flush())
    };
    let replace = || {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            // A pipe or a device cannot be replaced.
            return write_all(&File::options().write(true).open(path)?);
        }
        let (new, target) = replacement(path)?;
        if let Some(old) = old {
            new.as_file().set_permissions(old.permissions())?;
        }
        write_all(new.as_file())?;
        new.persist(&target).map(drop).map_err(|failure| failure.error)
    };
    replace().map_err(|error| cannot_write(path, &error))
}

/// Fails where [`replace_file`] would fail to start, so that no long search is lost. It leaves nothing behind.
pub fn check_writable(path: &Path) -> Result<(), Failure> {
    let outcome = match fs::metadata(path) {
        Ok(old) if old.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        // Opening a pipe would wait for its reader, and closing it would end that.
        Ok(old) if !old.is_file() => Ok(()),
        _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => Err(io::ErrorKind::IsADirectory.into()),
        _ => replacement(path).map(drop),
    };
    outcome.map_err(|error| cannot_write(path, &error))
}

/// A temporary file, and the path that it is to take. A link goes on pointing to the file.
fn replacement(path: &Path) -> io::Result<(NamedTempFile, PathBuf)> {
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let create = |name: &Path| File::create_new(name);
    Ok((tempfile::Builder::new().make_in(target.parent().unwrap_or(&target), create)?, target))
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Failure::bad_input(format!("cannot write {}: {error}", path.display()))
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    fs::canonicalize(a).is_ok_and(|a| fs::canonicalize(b).is_ok_and(|b| a == b))
}
