//! The sizes of TFLite Micro's structures. Each pair is for x86-64, and for 32-bit Arm with GCC,
//! whose enumerations take one byte.

use crate::Target;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub pointer: u64,
    /// The allocators and the planner themselves. The wheel's also count what they allocate.
    pub allocators: u64,
    pub subgraph: u64,
    pub tensor: u64,
    pub node: u64,
    /// During start-up: a request for scratch.
    pub request: u64,
    /// During start-up: the size and lifetime of a tensor or of scratch.
    pub lifetime: u64,
}

impl Sizes {
    pub fn of(target: Target) -> Self {
        let size = |pair| choose(pair, target);
        Self {
            pointer: size([8, 4]),
            allocators: size([448, 116]),
            subgraph: size([24, 8]),
            tensor: size([24, 12]),
            node: size([64, 32]),
            request: size([16, 12]),
            lifetime: size([32, 24]),
        }
    }
}

pub fn choose([wide, narrow]: [u16; 2], target: Target) -> u64 {
    (if target == Target::X86_64 { wide } else { narrow }).into()
}
