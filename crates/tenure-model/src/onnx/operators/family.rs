//! How a file lists its operators.

use super::kernel::Kernel;
use super::operands::Operands;
use super::outputs::Outputs;
use crate::graph::Dim;
use crate::onnx::node::{Node, Outcome};

/// ONNX Runtime's own operators, which its optimiser and quantiser put in models.
const RUNTIME_DOMAIN: &str = "com.microsoft";
/// Images whose channels are padded to blocks of 8 or 16. The shapes are stated as usual.
pub const BLOCKED_DOMAIN: &str = "com.microsoft.nchwc";
pub const CLASSICAL_DOMAIN: &str = "ai.onnx.ml";

pub struct Family {
    pub rules: &'static [Rule],
    /// From a node and the shape of its first output. `None` for a kernel that only reads and writes.
    pub kernel: fn(&Node, &[Dim]) -> Option<Kernel>,
}

pub struct Rule {
    names: &'static str,
    pub describe: fn(&Operands) -> Outcome<Outputs>,
    /// The most inputs, and the attributes.
    signature: Option<(usize, &'static str)>,
}

/// For a signature with any number of inputs.
pub const MANY: usize = usize::MAX;

/// Names have spaces between them. `ms.`, `blocked.` or `ml.` puts one in that domain.
pub const fn rule(names: &'static str, describe: fn(&Operands) -> Outcome<Outputs>) -> Rule {
    Rule { names, describe, signature: None }
}

impl Rule {
    /// The inputs and attributes that the rule allows for. Any other could change what the operator does, as
    /// an attention's window does. A rule with no signature is trusted only for fixed sizes, and never cuts.
    pub const fn taking(self, inputs: usize, attributes: &'static str) -> Self {
        Self { signature: Some((inputs, attributes)), ..self }
    }

    /// Each operator's domain and kind.
    pub fn names(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        self.names.split_ascii_whitespace().map(|name| match name.split_once('.') {
            Some(("ms", kind)) => (RUNTIME_DOMAIN, kind),
            Some(("blocked", kind)) => (BLOCKED_DOMAIN, kind),
            Some(("ml", kind)) => (CLASSICAL_DOMAIN, kind),
            _ => ("", name),
        })
    }

    pub fn has_signature(&self) -> bool {
        self.signature.is_some()
    }

    pub fn is_exceeded_by(&self, node: &Node) -> bool {
        let Some((inputs, attributes)) = self.signature else { return false };
        let is_listed = |name: &str| attributes.split_ascii_whitespace().any(|listed| listed == name);
        node.inputs.iter().skip(inputs).any(Option::is_some)
            || !node.attributes.iter().all(|it| is_listed(it.0))
    }
}
