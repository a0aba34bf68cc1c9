//! One form of a model, and the ways to write it in less memory.

use serde::Serialize;

use super::analysis::{self, Copies, Design, Kernels, Source};
use super::forms::Form;
use super::session::{Inferred, Predictor};
use super::writing;
use crate::content::Content;
use crate::error::Result;
use crate::graph::{Dim, Operator};
use crate::onnx::proto::ModelProto;
use crate::splitting::{Division, Network, divisions};
use crate::{Error, Options, Session};

/// Slice takes its bounds as inputs, and Pad and Resize have their present form.
const LEAST_OPSET: i64 = 11;
/// A protocol buffer's limit.
const MAX_FILE_BYTES: u64 = i32::MAX as u64;

pub struct Fitter<'a> {
    file: &'a [u8],
    source: Source<'a>,
    pub network: Network,
    kernels: Kernels,
    inferred: Inferred,
    /// Why the model must stay as it is, if so.
    pub obstacle: Option<String>,
}

/// One way to write a form.
#[derive(Clone)]
pub struct Choice<'a> {
    pub fitter: &'a Fitter<'a>,
    pub division: Division,
    design: Design,
    /// Of one run, in multiplications.
    pub time: f64,
}

/// What a run is to be fed.
#[derive(Serialize)]
pub struct Input<'a> {
    name: &'a str,
    /// ONNX's number for its type.
    element: i64,
    shape: &'a [Dim],
    values: Option<&'a [f64]>,
}

impl<'a> Fitter<'a> {
    pub fn new(file: &'a [u8], model: &'a ModelProto<'a>, options: &Options) -> Result<Self> {
        let source = Source::new(model, options)?;
        let obstacle = obstacle(&source);
        let (network, kernels) = analysis::network(&source, obstacle.is_none());
        Ok(Self { file, inferred: Inferred::new(&source), source, network, kernels, obstacle })
    }

    pub fn forms(&self) -> Vec<Form<'a>> {
        if self.obstacle.is_some() { Vec::new() } else { Form::all(&self.source) }
    }

    pub fn inputs(&self) -> Vec<Input<'_>> {
        let input = |&tensor| Input {
            name: self.source.name(tensor),
            element: self.source.element(tensor).0,
            shape: self.source.shape(tensor),
            values: self.source.values[tensor].data.as_deref(),
        };
        self.network.subgraphs[0].inputs.iter().map(input).collect()
    }

    /// Whether a run's memory depends on what its inputs hold.
    pub fn depends_on_data(&self) -> bool {
        self.source.values.iter().any(|value| value.is_bound)
    }

    fn predictor(&self) -> Predictor<'_> {
        let Self { source, network, kernels, inferred, .. } = self;
        Predictor { source, network, kernels, inferred }
    }

    /// The model as it is, at best and at worst.
    pub fn original(&self) -> [Session; 2] {
        self.predictor().original()
    }

    /// Steps that need no more than `floor` bytes are not split for their own sake.
    pub fn choices(&'a self, floor: u64) -> Vec<Choice<'a>> {
        if self.obstacle.is_some() {
            return Vec::new();
        }
        // What stays in the main graph has its weights there.
        let options = Copies::EACH.iter().take(if self.source.can_be_wrapped() { usize::MAX } else { 1 });
        let mut options: Vec<_> =
            options.map(|&it| (it, it.time(&self.source, &self.network, &self.kernels))).collect();
        options.dedup_by_key(|it| it.1);
        let each = |division: Division| {
            let time = self.network.time() + division.cost.time;
            options.iter().map(move |&(copies, more)| Choice {
                fitter: self,
                division: division.clone(),
                design: Design { copies, ..Design::default() },
                time: time + more,
            })
        };
        divisions(&self.network, floor).into_iter().flat_map(each).collect()
    }
}

fn obstacle(source: &Source) -> Option<String> {
    let opset = source.opset();
    if opset < LEAST_OPSET {
        return Some(format!(
            "its opset is {opset}, and pieces need {LEAST_OPSET} or later; onnx.version_converter can raise it"
        ));
    }
    if let Some(cause) = source.disputed_shape().map(Operator::label) {
        return Some(format!(
            "it reads a shape that follows from {cause}, whose size ONNX Runtime infers otherwise than it computes"
        ));
    }
    let resize = source.quantised.fragile_resize(source)?.label();
    Some(format!(
        "ONNX Runtime could round {resize} otherwise in a rewritten model; a linear Resize in the QDQ format is safe"
    ))
}

impl Choice<'_> {
    pub fn is_portable(&self) -> bool {
        !self.design.is_ort_only
    }

    /// Its variants with their sessions, the plainest first. Others are tried only if they might come below `bound`.
    pub fn priced(self, bound: u64) -> Vec<(Self, Session)> {
        let (network, predictor) = (&self.fitter.network, self.fitter.predictor());
        let (entries, mut found) = (self.division.entries(network), Vec::<(Self, Session)>::new());
        let is_near = |session: &Session| session.bytes().saturating_sub(session.arena_bytes / 2) < bound;
        for (is_ort_only, isolates) in [(false, true), (true, false), (false, false), (true, true)] {
            // The first two differ most.
            if found.len() > 1 && !found.iter().any(|it| is_near(&it.1)) {
                break;
            }
            let design = Design { is_ort_only, isolates, ..self.design };
            for (reserved_bytes, session) in predictor.rewriting(&entries, design, is_near) {
                let time = self.time + reserved_bytes as f64 * network.prices.reread;
                found.push((
                    Self { design: Design { reserved_bytes, ..design }, time, ..self.clone() },
                    session,
                ));
            }
        }
        found
    }

    pub fn write(&self) -> Result<Content> {
        let Fitter { file, source, network, kernels, .. } = self.fitter;
        let content =
            writing::rewrite(file, source, network, kernels, &self.division.entries(network), self.design)?;
        if content.len() > MAX_FILE_BYTES {
            return Err(Error::bad_input(
                "the result would exceed 2 GiB; save the model with external weights first",
            ));
        }
        Ok(content)
    }
}
