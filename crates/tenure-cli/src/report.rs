//! `tenure report`: where the memory went.

use std::path::PathBuf;

use tenure::ByteSize;
use tenure_output::Kind;
use tenure_report::Report;

use crate::failure::Failure;
use crate::{files, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// A profile from `--profile`, a trace, or a PyTorch CUDA snapshot. Several profiles read as one job
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also write a page that shows what was live at each moment, and works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Say what has grown and shrunk since this earlier run. Repeat it for a job with several profiles
    #[arg(long, value_name = "OLD")]
    against: Vec<PathBuf>,
    /// Exit with status 1 if the job's total is above this size
    #[arg(long, value_name = "SIZE")]
    max: Option<ByteSize>,
    /// List the changes that would make the job fit in this size
    #[arg(long, value_name = "SIZE")]
    ram: Option<ByteSize>,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let page =
        files::claim(&arguments.html, Kind::PAGE, &[&arguments.files[..], &arguments.against].concat())?;
    let mut report = Report::open_all(&arguments.files, arguments.ram.map(|ram| ram.0))?;
    if !arguments.against.is_empty() {
        report.compare(&Report::open_all(&arguments.against, None)?);
    }
    output::warn(report.warnings());
    if let Some(file) = &page {
        files::write(file, |out| out.write_all(report.html().as_bytes()))?;
    }
    output::print(&if arguments.json { report.json() } else { report.text() })?;
    match (ByteSize(report.total_bytes()), arguments.max) {
        (total, Some(max)) if total.0 > max.0 => {
            Err(Failure::negative(format!("the job took {total}, which is more than {max}")))
        }
        _ => Ok(()),
    }
}
