//! Tells the three kinds of file apart by how they begin.

mod pickle;
mod profile;
mod snapshot;
mod trace;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use tenure_formats::Error;
use tenure_formats::table::{self, Table};
use tenure_formats::trace::{COLUMNS, Trace};
use tenure_profile::file;

use crate::job::{Job, Kind};
use snapshot::Snapshot;

/// The allocations of a trace or a snapshot.
#[derive(Debug)]
pub struct Replayable {
    /// Of a snapshot's devices, this is the one with the highest peak.
    pub trace: Trace,
    /// For a snapshot: the most that PyTorch held on that device.
    pub pytorch_reserved_bytes: Option<u64>,
}

impl Replayable {
    /// Reads a trace or a snapshot.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let input = Input::open(path)?;
        match input.kind {
            Kind::Profile => Err(refusal(path, "a profile cannot be replayed: record a trace with --trace")),
            Kind::Trace => {
                let trace = Trace::from_table(Table::new(&name(path), input.bytes, &[COLUMNS])?)?;
                Ok(Self { trace, pytorch_reserved_bytes: None })
            }
            Kind::Snapshot => {
                let (trace, reserved_bytes) = input.snapshot(path)?.into_trace();
                Ok(Self { trace, pytorch_reserved_bytes: Some(reserved_bytes) })
            }
        }
    }
}

/// Several profiles read as one job.
pub fn job(paths: &[PathBuf]) -> Result<Job, Error> {
    let (first, others) = paths.split_first().ok_or_else(|| refusal(Path::new(""), "no file is given"))?;
    let mut job = one(first)?;
    for path in others {
        let other = one(path)?;
        if job.kind != Kind::Profile || other.kind != Kind::Profile {
            return Err(refusal(
                if job.kind == Kind::Profile { path } else { first },
                "only profiles can be read together",
            ));
        }
        job.absorb(&other);
        if job.processes.len() > file::MAX_PROCESSES {
            return Err(refusal(path, file::Error::TooLarge));
        }
    }
    Ok(job)
}

fn one(path: &Path) -> Result<Job, Error> {
    let named = if path.is_dir() && path.extension().is_some_and(|it| it == "parts") {
        &path.with_extension("")
    } else {
        path
    };
    if !named.exists() && !file::parts(named).is_empty() {
        return profile::read(named, None::<File>).map_err(|cause| refusal(path, cause));
    }
    let path = if named.exists() { named } else { path };
    let input = Input::open(path)?;
    match input.kind {
        Kind::Profile => profile::read(path, Some(input.bytes)).map_err(|cause| refusal(path, cause)),
        Kind::Snapshot => input.snapshot(path)?.into_job(name(path)).map_err(|cause| refusal(path, cause)),
        Kind::Trace => {
            let table = Table::new(&name(path), input.bytes, &[COLUMNS]).map_err(|error| {
                refusal(
                    path,
                    format!("this is not a profile, a snapshot or a trace (as a trace: {})", error.cause),
                )
            })?;
            trace::into_job(name(path), Trace::from_table(table)?).map_err(|cause| refusal(path, cause))
        }
    }
}

/// A file that is opened once, since it may be a pipe.
struct Input {
    kind: Kind,
    bytes: io::Chain<io::Cursor<Vec<u8>>, File>,
}

impl Input {
    fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let (file, mut start) = (File::open(path)?, Vec::new());
            (&file).take(file::MAGIC.len() as u64).read_to_end(&mut start)?;
            io::Result::Ok((file.metadata()?.len(), start, file))
        };
        let (length, start, file) = open().map_err(|error| refusal(path, error))?;
        // The oldest pickles have no mark.
        let is_pickle = matches!(start[..], [pickle::PROTOCOL, ..=31, ..])
            || path.extension().is_some_and(|it| it == "pickle" || it == "pkl");
        let (kind, noun, most) = match () {
            () if start == file::MAGIC => (Kind::Profile, "profile", file::MAX_BYTES),
            () if is_pickle => (Kind::Snapshot, "snapshot", pickle::MAX_BYTES),
            () => (Kind::Trace, "file", table::MAX_FILE_BYTES),
        };
        if length > most {
            return Err(refusal(path, format!("a {noun} may have at most {most} bytes")));
        }
        Ok(Self { kind, bytes: io::Cursor::new(start).chain(file) })
    }

    fn snapshot(self, path: &Path) -> Result<Snapshot, Error> {
        Snapshot::read(BufReader::with_capacity(1 << 16, self.bytes)).map_err(|cause| refusal(path, cause))
    }
}

fn name(path: &Path) -> String {
    path.display().to_string()
}

fn refusal(path: &Path, cause: impl ToString) -> Error {
    Error { file: name(path), line: None, cause: cause.to_string() }
}
