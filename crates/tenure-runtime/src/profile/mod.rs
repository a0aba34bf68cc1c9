//! The profiler: it notes which stack made each tensor, each large block, a sample of the small ones, and each mapped
//! page. The pool knows nothing of it.

mod attribution;
mod autograd;
mod blocks;
mod census;
mod earlier;
mod events;
mod family;
mod files;
mod garbage;
mod gradients;
mod journal;
mod language;
mod lifecycle;
mod mappings;
mod names;
mod parts;
mod recorder;
pub mod sampler;
mod state;
mod watcher;

pub use blocks::Block;
pub use events::*;
pub use journal::Journal;
pub use language::{Language, StackReader};
pub use lifecycle::{Subject, abandon, finish, finish_nested, is_profiling, start, stop};
pub use mappings::Backing;
pub use names::Names;
pub use parts::PROFILE;
pub use recorder::{PILE_BLOCKS, Recorder};
pub use state::with_recorder;
pub use tenure_profile::{Content, Place};
