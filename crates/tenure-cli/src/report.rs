//! `tenure report`: where the memory went.

use std::path::PathBuf;

use tenure_report::Report;

use crate::failure::Failure;
use crate::output;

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
    let report = Report::open(&arguments.file)?;
    output::warn(report.warnings());
    if let Some(path) = &arguments.html {
        if path.canonicalize().is_ok_and(|page| arguments.file.canonicalize().is_ok_and(|file| file == page))
        {
            return Err(Failure::bad_input(format!("--html would overwrite {}", arguments.file.display())));
        }
        output::replace_file(path, |file| file.write_all(report.html().as_bytes()))?;
    }
    output::print(&if arguments.json { report.json() } else { report.text() })
}
