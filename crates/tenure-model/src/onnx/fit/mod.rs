//! Fits an ONNX model: writes its stages as loops, whose order ONNX Runtime cannot change.

mod analysis;
mod weights;
mod writing;

pub use weights::files as weight_files;

use super::proto::ModelProto;
use crate::content::Content;
use crate::error::Result;
use crate::graph::Graph;
use crate::splitting::{Candidate, Division, Network, Rewriter};
use crate::{Error, Options};
use analysis::{Outline, Source};

/// Slice takes its bounds as inputs, and Pad and Resize have their present form.
const LEAST_OPSET: i64 = 11;
/// A protocol buffer's limit.
const MAX_FILE_BYTES: u64 = i32::MAX as u64;

pub struct Onnx<'a> {
    file: &'a [u8],
    source: Source<'a>,
    network: Network,
    obstacle: Option<String>,
}

impl<'a> Onnx<'a> {
    pub fn new(file: &'a [u8], model: &'a ModelProto<'a>, options: &Options) -> Result<Self> {
        let source = Source::new(model, options)?;
        let obstacle = obstacle(&source);
        Ok(Self { file, network: analysis::network(&source, obstacle.is_none()), source, obstacle })
    }
}

/// Why nothing in the model can be split, if so.
fn obstacle(source: &Source) -> Option<String> {
    let opset = source.opset();
    if opset < LEAST_OPSET {
        return Some(format!(
            "its opset is {opset}, and pieces need {LEAST_OPSET} or later; onnx.version_converter can raise it"
        ));
    }
    let resize = source.quantised.fragile_resize(source)?.label();
    Some(format!(
        "ONNX Runtime could round {resize} otherwise in a rewritten model; a linear Resize in the QDQ format is safe"
    ))
}

impl Rewriter for Onnx<'_> {
    fn graph(&self) -> &Graph {
        &self.source.graph
    }

    fn network(&self) -> &Network {
        &self.network
    }

    fn overhead(&self) -> u64 {
        0
    }

    fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }

    fn original(&self) -> Result<Candidate> {
        self.build(&Division::whole(&self.network))
    }

    fn build(&self, division: &Division) -> Result<Candidate> {
        let (changed, entries) = (!division.is_whole(), division.entries(&self.network));
        let ram_bytes = Outline::new(&self.source, &self.network, &entries).peak();
        let content = match changed {
            true => writing::rewrite(self.file, &self.source, &self.network, &entries)?,
            false => Content::quote(self.file, self.file),
        };
        if changed && content.len() > MAX_FILE_BYTES {
            return Err(Error::bad_input(
                "the result would exceed 2 GiB; save the model with external weights first",
            ));
        }
        Ok(Candidate { content, ram_bytes, ram: None, changed })
    }
}
