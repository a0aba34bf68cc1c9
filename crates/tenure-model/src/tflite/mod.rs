//! TFLite models, as TFLite Micro runs them.

mod arena;
mod demand;
mod embed;
mod fit;
mod flatbuffer;
mod flexbuffer;
mod kernels;
mod operators;
mod prepend;
mod present;
mod read;
mod resolver;
mod resources;
mod schema;
mod scratch;
mod sizes;
mod write;

pub use arena::{Arena, arena};
pub use embed::{Embedded, Embedding, reorder_unplanned};
pub use fit::{Candidate, Tflite};
pub use present::PresentPlan;
pub use read::{read, read_with};
pub use resolver::calls as resolver_calls;
pub use scratch::make_room as make_room_for_scratch;

/// TFLite Micro rounds every size up to this, and expects offsets to be multiples of it.
pub const ALIGNMENT: u64 = 16;

const IDENTIFIER: &[u8; 4] = b"TFL3";
/// The name of the metadata entry that holds a plan.
const PLAN_ENTRY: &str = "OfflineMemoryAllocation";

pub fn has_signature(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(IDENTIFIER)
}
