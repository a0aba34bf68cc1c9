//! What a format does for the analysis.

use super::network::Network;
use super::search::Division;
use crate::Ram;
use crate::content::Content;
use crate::error::Result;
use crate::graph::Graph;

pub trait Rewriter {
    fn graph(&self) -> &Graph;
    fn network(&self) -> &Network;
    /// What the runtime needs beyond a division's bytes.
    fn overhead(&self) -> u64;
    /// Why nothing in the model can be split, if so.
    fn obstacle(&self) -> Option<&str>;
    /// As [`Ram::unpriced`], for the model as it is.
    fn unpriced(&self) -> &[String] {
        &[]
    }
    /// The model as it is.
    fn original(&self) -> Result<Candidate>;
    fn build(&self, division: &Division) -> Result<Candidate>;
}

/// A file, and the memory that it needs.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub content: Content,
    pub ram_bytes: u64,
    pub ram: Option<Ram>,
    pub changed: bool,
}
