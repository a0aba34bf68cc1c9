//! From a job to the figures of its report.

mod advice;
mod comparison;
mod figures;
mod growth;
mod leaks;
pub mod lines;
mod processes;
mod ram;
mod resident;
mod roles;
mod total;
mod verdict;

pub use advice::Hint;
pub use figures::{Figures, Peak};
