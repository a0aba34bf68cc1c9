//! Brings a model's external weights to where a new form of it is written.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use tenure_output::{Kind, Output};

use crate::error::Result;
use crate::{Error, Model};

/// Weights have no mark to be known by, so they replace nothing.
const WEIGHTS: Kind = Kind { noun: "the model's weights", recognises: |_| Ok(false) };

impl Model {
    /// Fails where [`Fitted::copy_weights`](crate::Fitted::copy_weights) would, and writes nothing.
    #[doc(hidden)]
    pub fn check_weights(&self, output: &Path) -> Result<()> {
        copies(self, output).map(drop)
    }

    /// As [`Fitted::copy_weights`](crate::Fitted::copy_weights), for a form of this model that is to be
    /// written at `output`.
    ///
    /// # Errors
    /// Likewise.
    pub fn copy_weights(&self, output: impl AsRef<Path>) -> Result<()> {
        copies(self, output.as_ref())?.into_iter().try_for_each(|(from, to)| {
            fs::create_dir_all(to.with_file_name("")).map_err(|error| named(&to, &error))?;
            let mut weights = File::open(&from).map_err(|error| named(&from, &error))?;
            let copy = Output::companion(&to, WEIGHTS, &from).map_err(Error::io)?;
            copy.write(|out| io::copy(&mut weights, out).map(drop)).map(drop).map_err(Error::io)
        })
    }
}

/// Each file that a model at `output` would lack, and where it belongs.
fn copies(model: &Model, output: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut copies = Vec::new();
    for file in model.weight_files()? {
        let Some(path) = &model.path else {
            return Err(Error::bad_input("the model has external weights, so open it by its path"));
        };
        let (from, to) = (path.with_file_name(&file), output.with_file_name(&file));
        let real = fs::canonicalize(&from).map_err(|error| named(&from, &error))?;
        let is_original = |path: &Path| fs::canonicalize(path).is_ok_and(|path| path == real);
        if is_original(output) || to == output {
            return Err(Error::bad_input(format!(
                "writing {} would destroy the model's weights",
                output.display()
            )));
        } else if !to.exists() {
            // In a folder that is still to be made, nothing can be in the way.
            match Output::claim(&to, WEIGHTS, &[]) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(Error::io(error)),
                _ => copies.push((from, to)),
            }
        } else if !is_original(&to) && !have_same_bytes(&from, &to).map_err(|error| named(&to, &error))? {
            let message = format!("the weights belong in {}, which holds something else", to.display());
            return Err(Error::bad_input(message));
        }
    }
    Ok(copies)
}

fn named(path: &Path, error: &io::Error) -> Error {
    Error::io(io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

fn have_same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
    // Opening a pipe would wait for its other end.
    if !b.is_file() {
        return Ok(false);
    }
    let (mut a, mut b) = (BufReader::new(File::open(a)?), BufReader::new(File::open(b)?));
    loop {
        let (first, second) = (a.fill_buf()?, b.fill_buf()?);
        let length = first.len().min(second.len());
        if length == 0 || first[..length] != second[..length] {
            return Ok(first.is_empty() && second.is_empty());
        }
        a.consume(length);
        b.consume(length);
    }
}
