use serde::Serialize;

/// The arena once one more technique is used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stage {
    /// `packing`, `views`, `in-place`, `concatenation`, `overlap` or `order`. A model that depends on the plan
    /// that it has gets the one stage `its own plan`.
    pub name: &'static str,
    /// The smallest arena found with this technique and those before it.
    pub arena_bytes: u64,
}
