//! Brings a model's external weights to where its fitted copy is written.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::error::Result;

/// `files` are paths from `folder`.
pub fn copy(folder: &Path, files: &[PathBuf], output: &Path) -> Result<()> {
    let mut copies = Vec::new();
    for file in files {
        let (from, to) = (folder.join(file), output.with_file_name(file));
        let failed = |error: io::Error| {
            Error::io(io::Error::new(error.kind(), format!("{}: {error}", from.display())))
        };
        let real = fs::canonicalize(&from).map_err(failed)?;
        let is_original = |path: &Path| fs::canonicalize(path).is_ok_and(|path| path == real);
        if is_original(output) || to == output {
            return Err(Error::bad_input(format!(
                "writing {} would destroy the model's weights",
                output.display()
            )));
        } else if !to.exists() {
            copies.push((from, to));
        } else if !is_original(&to) && !have_same_bytes(&from, &to).map_err(failed)? {
            let message = format!("the weights belong in {}, which holds something else", to.display());
            return Err(Error::bad_input(message));
        }
    }
    copies.into_iter().try_for_each(|(from, to)| {
        copy_whole(&from, &to)
            .map_err(|error| Error::io(io::Error::new(error.kind(), format!("{}: {error}", to.display()))))
    })
}

/// A copy that is cut short never has the final name.
fn copy_whole(from: &Path, to: &Path) -> io::Result<()> {
    let folder = std::path::absolute(to)?.with_file_name("");
    fs::create_dir_all(&folder)?;
    let mut copy = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
    io::copy(&mut File::open(from)?, copy.as_file_mut())?;
    copy.persist_noclobber(to).map(drop).map_err(|failure| failure.error)
}

fn have_same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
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
