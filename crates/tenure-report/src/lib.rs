//! From a profile, a trace or a PyTorch CUDA snapshot to a report.
//!
//! `read` makes a job of each: processes, as a profile has them. `analysis` finds the figures, and
//! `text` and `page` show them. The JSON keys are stable. This crate's Rust interface is internal and is not.
#![forbid(unsafe_code)]

mod analysis;
mod job;
mod page;
mod read;
mod text;

use std::path::{Path, PathBuf};

pub use read::Replayable;
use tenure_formats::Error;

/// What a file says of where the memory went.
#[derive(Debug)]
pub struct Report {
    job: job::Job,
    figures: analysis::Figures,
}

impl Report {
    /// Reads a file of any of the three kinds.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_all(&[path.to_owned()], None)
    }

    /// Reads that, or several profiles as one job. The advice aims at `target` bytes.
    pub fn open_all(paths: &[PathBuf], target: Option<u64>) -> Result<Self, Error> {
        let job = read::job(paths)?;
        if target.is_some() && job.kind != job::Kind::Profile {
            let cause = "--ram needs a profile: record one with --profile".to_owned();
            return Err(Error { file: job.file, line: None, cause });
        }
        Ok(Self { figures: analysis::Figures::of(&job, target), job })
    }

    /// Adds what has grown and shrunk since an earlier run.
    pub fn compare(&mut self, old: &Self) {
        self.figures.compare(&self.job, &old.job, &old.figures);
    }

    /// The job's total, or the peak for a file that lacks it.
    pub fn total_bytes(&self) -> u64 {
        self.figures.total()
    }

    /// What was left out of the file, if anything.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.figures.warnings.iter().map(|warning| text::printable(warning))
    }

    /// For a terminal.
    pub fn text(&self) -> String {
        text::report(&self.figures)
    }

    /// For programs.
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(&self.figures).unwrap_or_default()
    }

    /// One page that needs nothing else.
    pub fn html(&self) -> String {
        page::html(&self.job, &self.figures)
    }
}
