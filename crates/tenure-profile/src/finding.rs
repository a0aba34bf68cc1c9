//! What a look at the program's variables finds. As with records, the order of variants and fields is the format.

use serde::{Deserialize, Serialize};

use crate::{Frame, StackId};

/// How the program's variables hold the blocks of one stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    /// Nothing holds these blocks but views of a small part of each.
    Views {
        /// What made the blocks.
        stack: StackId,
        /// A variable that leads to the views.
        variable: String,
        /// The bytes of the blocks.
        base_bytes: u64,
        /// The bytes of the views.
        view_bytes: u64,
    },
    /// Most of the blocks belong to tensors that have no autograd graph. Only version 1 has it.
    Detached {
        /// What made the blocks.
        stack: StackId,
    },
    /// A variable leads to tensors that have an autograd graph. Only version 1 has it.
    Graph {
        /// What made one of the tensors.
        stack: StackId,
        /// Its name.
        variable: String,
    },
    /// A variable keeps a pile. Since version 2.
    Held(Box<Holding>),
    /// A variable alone keeps blocks, and outlives its last use. Since version 2.
    Unused {
        /// What made the blocks, [up to the user's line](crate::Stacks::line_of).
        stack: StackId,
        /// Its name.
        variable: String,
        /// The share of that line's live bytes that it keeps, from 0 to 1.
        share: f32,
        /// The last statement that names it, or the end of the loop around that.
        last_use: Box<Frame>,
    },
}

impl Finding {
    /// The stack that it is about.
    pub fn stack(&self) -> StackId {
        match self {
            Self::Held(holding) => holding.stack,
            Self::Views { stack, .. }
            | Self::Detached { stack }
            | Self::Graph { stack, .. }
            | Self::Unused { stack, .. } => *stack,
        }
    }
}

/// What one path from a variable keeps of one line's blocks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holding {
    /// What made the blocks, [up to the user's line](crate::Stacks::line_of).
    pub stack: StackId,
    /// Such as `service.history`.
    pub path: String,
    /// Whether that starts at a global.
    pub is_global: bool,
    /// What lies between it and the blocks.
    pub link: Link,
    /// The share of that line's live bytes that it keeps, from 0 to 1.
    pub share: f32,
    /// Those live bytes.
    pub line_bytes: u64,
    /// Where the blocks themselves were seen: their whole stacks, each with the share of its live bytes that is kept.
    pub sites: Vec<(StackId, f32)>,
    /// Whether the way to them leads through an exception's traceback.
    pub has_traceback: bool,
    /// The statement that stores there.
    pub store: Option<Frame>,
}

/// How an object keeps a block alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Link {
    /// Through containers, attributes and closures.
    Plain,
    /// Through a tensor's autograd graph.
    Graph,
    /// Through the graph of a tensor's `.grad`.
    GradientGraph,
}

/// What a program has a block for, where its stack cannot tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// A parameter.
    Weights,
    /// A parameter's gradient.
    Gradients,
    /// Nothing: only a reference cycle kept it, until one run of the garbage collector freed it.
    Garbage,
}
