//! Runs ONNX models in ONNX Runtime, each in a Python process of its own.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::scratch::Scratch;
use crate::content::Content;
use crate::onnx::Fitter;
use crate::{Model, Options, Session};

const SCRIPT: &str = include_str!("trial.py");
const MODEL: &str = "model/tenure-trial.onnx";

/// What is known of a model's runs.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub session: Session,
    pub seconds: Option<f64>,
    /// Its outputs were found to be the original's.
    pub is_compared: bool,
}

impl Outcome {
    pub fn predicted(session: Session) -> Self {
        Self { session, seconds: None, is_compared: false }
    }
}

/// What the script prints.
#[derive(Deserialize)]
struct Run {
    model_bytes: u64,
    loading_bytes: u64,
    arena_bytes: u64,
    seconds: f64,
    /// `None` if there are no outputs to compare with.
    agrees: Option<bool>,
}

enum Failure {
    Unable,
    /// Most likely for lack of memory.
    Killed,
    Failed(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

pub struct Trials<'a> {
    model: &'a Model,
    fitter: &'a Fitter<'a>,
    /// `None` once trials have proved impossible.
    python: Option<&'a Path>,
    folder: Option<Scratch>,
    pub warnings: Vec<String>,
}

impl<'a> Trials<'a> {
    pub fn new(model: &'a Model, fitter: &'a Fitter<'a>, options: &'a Options) -> Self {
        Self { model, fitter, python: options.python.as_deref(), folder: None, warnings: Vec::new() }
    }

    pub fn can_run(&self) -> bool {
        self.python.is_some()
    }

    /// Runs the model as it is, and keeps its outputs.
    pub fn original(&mut self, [best, worst]: [Session; 2]) -> Outcome {
        match self.run(&Content::quote(&self.model.bytes, &self.model.bytes), "keep") {
            Ok(mut run) => {
                // This load was a lucky one, and the user's may not be.
                if run.arena_bytes < best.arena_bytes.midpoint(worst.arena_bytes) {
                    run.arena_bytes += worst.arena_bytes - best.arena_bytes;
                }
                return self.outcome(&run, worst);
            }
            Err(Failure::Unable) => self.python = None,
            Err(Failure::Killed) => {
                self.warnings.push("the original was killed as it ran, so no outputs are compared".into())
            }
            Err(Failure::Failed(cause)) => {
                self.python = None;
                self.warnings.push(format!(
                    "nothing is measured, since the original did not run on made-up inputs: {cause}"
                ));
            }
        }
        Outcome::predicted(worst)
    }

    /// `None` if the rewriting is of no use.
    pub fn result(&mut self, content: &Content, predicted: Session) -> Option<Outcome> {
        let fault = match self.run(content, "compare") {
            Ok(Run { agrees: Some(false), .. }) => "gave other outputs than the original".into(),
            Ok(run) => return Some(self.outcome(&run, predicted)),
            Err(Failure::Unable) => return Some(Outcome::predicted(predicted)),
            Err(Failure::Killed) => "was killed as it ran".into(),
            Err(Failure::Failed(cause)) => format!("did not run: {cause}"),
        };
        self.warnings.push(format!("a rewriting was dropped, since it {fault}"));
        self.warnings.dedup();
        None
    }

    fn outcome(
        &self,
        &Run { model_bytes, loading_bytes, arena_bytes, seconds, agrees }: &Run,
        predicted: Session,
    ) -> Outcome {
        let is_compared = agrees.is_some();
        // Made-up inputs say nothing about the sizes that the user has bounded.
        if self.fitter.depends_on_data() {
            return Outcome { is_compared, ..Outcome::predicted(predicted) };
        }
        let session = Session { model_bytes, loading_bytes, arena_bytes, is_measured: true, ..predicted };
        Outcome { session, seconds: Some(seconds), is_compared }
    }

    fn run(&mut self, content: &Content, task: &str) -> Result<Run, Failure> {
        let python = self.python.ok_or(Failure::Unable)?;
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => self.prepare(python)?,
        };
        let folder = self.folder.insert(folder).path();
        let mut file = BufWriter::new(File::create(folder.join(MODEL))?);
        content.write(&self.model.bytes, &mut file)?;
        file.flush()?;
        serde_json::from_slice(&script(python, folder, task)?)
            .map_err(|error| Failure::Failed(error.to_string()))
    }

    fn prepare(&self, python: &Path) -> Result<Scratch, Failure> {
        let folder = tempfile::Builder::new().prefix("tenure-fit-").tempdir()?;
        let folder = Scratch::new(folder, python).map_err(|_| Failure::Unable)?;
        fs::write(folder.path().join("trial.py"), SCRIPT)?;
        script(python, folder.path(), "probe").map_err(|_| Failure::Unable)?;
        fs::write(
            folder.path().join("inputs.json"),
            serde_json::to_vec(&self.fitter.inputs()).map_err(io::Error::from)?,
        )?;
        fs::create_dir(folder.path().join("model"))?;
        self.model.copy_weights(folder.path().join(MODEL)).map_err(io::Error::other)?;
        Ok(folder)
    }
}

/// Returns what it printed.
fn script(python: &Path, folder: &Path, task: &str) -> Result<Vec<u8>, Failure> {
    let mut command = Command::new(python);
    command.arg(folder.join("trial.py")).arg(task).arg(folder.join(MODEL)).stdin(Stdio::null());
    // Otherwise the runtime would tell its makers of the user's model.
    command.env("ORT_DISABLE_TELEMETRY", "1");
    let output = command.output().map_err(|_| Failure::Unable)?;
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        None => Err(Failure::Killed),
        Some(_) => {
            let errors = String::from_utf8_lossy(&output.stderr);
            Err(Failure::Failed(
                errors.trim_end().lines().last().unwrap_or_default().escape_debug().collect(),
            ))
        }
    }
}
