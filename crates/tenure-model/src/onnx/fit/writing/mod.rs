//! Writes a divided network as a model.

mod arithmetic;
mod bounds;
mod groups;
mod loops;
mod main_graph;
mod message;
mod nodes;
mod restated;
mod rewrite;
mod runs;
mod scopes;

pub use rewrite::rewrite;
