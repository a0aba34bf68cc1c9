//! Writes a divided network as a model.

mod arithmetic;
mod bounds;
mod branches;
mod givens;
mod groups;
mod loops;
mod nodes;
mod restated;
mod rewrite;
mod runs;
mod scopes;
mod stacks;
mod top;

pub use rewrite::rewrite;
