//! TFLite models, as TFLite Micro runs them.

mod embed;
mod flatbuffer;
mod kernels;
mod overlap;
mod read;
mod runtime;
mod schema;
mod write;

pub use embed::{embed, reorder_unplanned};
pub use read::read;
pub use runtime::make_room_for_scratch;

/// TFLite Micro rounds every size up to this, and expects offsets to be multiples of it.
pub const ALIGNMENT: u64 = 16;

const IDENTIFIER: &[u8; 4] = b"TFL3";
/// The name of the metadata entry that holds a plan.
const PLAN_ENTRY: &str = "OfflineMemoryAllocation";

pub fn has_signature(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(IDENTIFIER)
}
