//! Places buffers with known lifetimes in the smallest arena.
//!
//! State a [`Problem`] and give it to a [`Planner`], or record [`Lifetimes`] while you walk a graph.
//! Every [`Plan`] has passed a verifier that shares no code with the solvers.
//!
//! ```
//! use tenure_plan::{Buffer, Planner, Problem};
//!
//! let mut problem = Problem::new();
//! let input = problem.add(Buffer::new("input", 0..2, 300))?;
//! problem.add(Buffer::new("hidden", 1..3, 500))?;
//! let output = problem.add(Buffer::new("output", 2..4, 300))?;
//!
//! let plan = Planner::new().plan(&problem)?;
//! assert_eq!(plan.arena_bytes(), 800);
//! assert!(plan.is_optimal());
//! assert_eq!(plan.offsets()[input], plan.offsets()[output]);
//! # Ok::<(), tenure_plan::Error>(())
//! ```

#![forbid(unsafe_code)]

mod error;
mod lifetimes;
mod planner;
mod problem;
mod progress;
mod solve;
mod verify;

pub use error::{Error, ErrorKind};
pub use lifetimes::{Block, Layout, Lifetimes, Location, Role, Tensor, Totals};
pub use planner::{Planner, does_not_fit};
pub use problem::{Buffer, Gap, Overlap, Problem, Usage};
pub use progress::Progress;
pub use verify::Plan;
