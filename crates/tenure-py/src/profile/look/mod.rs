//! Looks at the program's variables, for what allocations cannot tell: the names of modules, and which objects keep which blocks.
//!
//! All of it happens under the GIL without running Python code, so the program never sees our references,
//! and none of them is an object's last. That rules out any attribute of a class that the program could
//! change; and `intern!` and fetching an error, whose first uses let go of the GIL.

mod findings;
mod graphs;
mod holdings;
mod lines;
mod module_paths;
mod objects;
mod paths;
mod search;
mod sources;
mod statements;
mod tensors;
mod variables;

pub use findings::record;
pub use module_paths::module_paths;
pub use sources::Sources;
pub use variables::Variables;
