//! Plans the smallest arena for an ONNX or TFLite model, or [rewrites](Model::fit) it to need less.
//!
//! Knowing the operators gives a better problem than lifetimes alone: see [`Rule`].
//!
//! ```no_run
//! use tenure_model::{Kernels, Model, Options};
//!
//! let encoder = Model::open("encoder.onnx")?.plan(&Options::new().dim("batch", 1))?;
//! for tensor in &encoder.report().tensors {
//!     println!("{} is at {}", tensor.name, tensor.offset);
//! }
//!
//! let keywords = Model::open("keywords.tflite")?.plan(&Options::new().kernels(Kernels::Reference))?;
//! std::fs::write("planned.tflite", keywords.embed()?.model)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod array;
mod capacity;
mod content;
mod error;
mod fit;
mod format;
mod graph;
mod header;
mod model;
mod onnx;
mod options;
mod plan;
mod planning;
mod ram;
mod report;
mod session;
mod splitting;
mod stage;
mod target;
mod tflite;

pub use array::CArray;
pub use error::{Error, ErrorKind};
pub use fit::{FitReport, Fitted, OperatorLoad, SplitReport, Tradeoff};
pub use format::Format;
pub use model::Model;
pub use options::{Kernels, Options, Rule};
pub use plan::ModelPlan;
pub use ram::Ram;
pub use report::{Peak, PlacedTensor, Report, SubgraphReport};
pub use session::Session;
pub use stage::Stage;
pub use target::Target;
pub use tflite::Embedded;
