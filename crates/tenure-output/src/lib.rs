//! Every file that tenure writes for a user is an [`Output`]. It is claimed before any work, which refuses an
//! input, another output and a file of another [`Kind`]. It is then written whole or not at all, and keeps the old
//! file's mode, owner and links.
//!
//! This crate's Rust interface is internal, and may change.
#![forbid(unsafe_code)]

mod growing;
mod kind;
mod replace;
mod target;

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

pub use growing::Growing;
pub use kind::Kind;
use target::Target;

/// The targets of this process's outputs.
static CLAIMS: Mutex<Vec<Weak<Target>>> = Mutex::new(Vec::new());

/// A file that may be written. Until this is dropped, no other output can claim it.
#[derive(Debug)]
pub struct Output {
    name: PathBuf,
    target: Arc<Target>,
    kind: Kind,
    /// The file whose mode and owner a new one takes.
    like: Option<PathBuf>,
}

impl Output {
    /// Fails if writing `path` would destroy something, or cannot work. It changes nothing.
    pub fn claim(path: &Path, kind: Kind, inputs: &[PathBuf]) -> io::Result<Self> {
        let output = Self::new(path, kind)?;
        output.check_rivals(inputs).map_err(|error| cannot_write(path, &error))?;
        if !output.is_stream() {
            let check = || output.check_content().and_then(|()| replace::check(output.path()));
            check().map_err(|error| cannot_write(path, &error))?;
        }
        Ok(output)
    }

    /// Like [`claim`](Self::claim), but it may replace the first input if it has that very name. A link to
    /// that input is still refused, since its user expects two files.
    pub fn claim_in_place(path: &Path, kind: Kind, inputs: &[PathBuf]) -> io::Result<Self> {
        let is_first = inputs.first().is_some_and(|first| target::have_same_name(first, path));
        Self::claim(path, kind, &inputs[usize::from(is_first)..])
    }

    /// A file whose name tenure derives from that of `main`. It is as private as `main`, and is checked when
    /// it is written.
    pub fn companion(path: &Path, kind: Kind, main: &Path) -> io::Result<Self> {
        Ok(Self { like: Some(main.to_owned()), ..Self::new(path, kind)? })
    }

    fn new(path: &Path, kind: Kind) -> io::Result<Self> {
        let target = Target::of(path).map_err(|error| cannot_write(path, &error))?;
        Ok(Self { name: path.to_owned(), target: Arc::new(target), kind, like: None })
    }

    /// The path as it was given.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// The absolute path, after any symbolic links.
    pub fn path(&self) -> &Path {
        &self.target.path
    }

    /// Whether it is a pipe, a device or a standard stream. Those are added to, and never replaced.
    pub fn is_stream(&self) -> bool {
        self.target.is_stream()
    }

    /// Whether it is a name for standard output, such as `/dev/stdout`.
    pub fn is_standard_output(&self) -> bool {
        self.target.standard_stream() == Some(1)
    }

    /// Whether writing would replace earlier content.
    pub fn has_content(&self) -> bool {
        !self.is_stream() && fs::metadata(self.path()).is_ok_and(|old| old.len() > 0)
    }

    /// Writes the whole content. After a failure the old file is as it was.
    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<File> {
        let fill = |file: &File| {
            let mut output = BufWriter::with_capacity(64 << 10, file);
            write(&mut output).and_then(|()| output.flush())
        };
        let outcome = if self.is_stream() {
            self.target.open().and_then(|file| fill(&file).map(|()| file))
        } else {
            // Much time may have passed since the claim.
            self.check_content().and_then(|()| replace::replace(self.path(), self.like.as_deref(), fill))
        };
        outcome.map_err(|error| cannot_write(&self.name, &error))
    }

    /// Opens the file for content that must reach it piece by piece.
    pub fn grow(self) -> io::Result<Growing> {
        let file = self.target.open().map_err(|error| cannot_write(&self.name, &error))?;
        Ok(Growing::new(file, self))
    }

    fn check_rivals(&self, inputs: &[PathBuf]) -> io::Result<()> {
        if let Some(input) = inputs.iter().find(|input| self.target.is_file_at(input)) {
            return Err(refusal(format!("that would destroy the input {}", input.display())));
        }
        if !self.is_stream() && self.target.takes_standard_stream() {
            return Err(refusal("standard output or standard error goes there too"));
        }
        let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
        claims.retain(|claim| claim.strong_count() > 0);
        let is_rival = |other: Arc<Target>| other.path == self.target.path || other.is_file_at(self.path());
        if !self.is_stream() && claims.iter().filter_map(Weak::upgrade).any(is_rival) {
            return Err(refusal("another output goes there too"));
        }
        claims.push(Arc::downgrade(&self.target));
        Ok(())
    }

    fn check_content(&self) -> io::Result<()> {
        // The superuser could write it all the same, but someone has asked for it to be left alone.
        if fs::metadata(self.path()).is_ok_and(|old| old.permissions().readonly()) {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
        }
        if self.has_content() && !(self.kind.recognises)(self.path())? {
            let noun = self.kind.noun;
            return Err(refusal(format!("it exists, and is not {noun}; remove it, or choose another name")));
        }
        Ok(())
    }
}

fn refusal(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::AlreadyExists, reason.into())
}

fn cannot_write(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}
