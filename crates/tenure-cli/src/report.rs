//! `tenure report`: where the memory went.

use std::path::PathBuf;

use tenure_output::Kind;
use tenure_report::Report;

use crate::failure::Failure;
use crate::{files, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// A profile from `python -m tenure --profile`, a trace, or a PyTorch CUDA snapshot
    file: PathBuf,
    /// Also write a page that shows what was live at each moment, and works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let page = files::claim(&arguments.html, Kind::PAGE, std::slice::from_ref(&arguments.file))?;
    let report = Report::open(&arguments.file)?;
    output::warn(report.warnings());
    if let Some(file) = &page {
        files::write(file, |out| out.write_all(report.html().as_bytes()))?;
    }
    output::print(&if arguments.json { report.json() } else { report.text() })
}
