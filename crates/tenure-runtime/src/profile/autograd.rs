//! Ties a backward pass to the forward lines that recorded it.
//!
//! PyTorch gives each node of a graph a sequence number as it records it. The stack is noted under that
//! number, and looked up again while the node is evaluated.

use std::cell::Cell;

use tenure_profile::StackId;

/// How many of the latest nodes are remembered.
const NODES: usize = 1 << 17;

/// The node that a thread is evaluating.
#[derive(Clone, Copy)]
pub struct Evaluation {
    pub sequence: u64,
    /// The Python frame that was innermost at the start, or 0.
    pub outer_frame: usize,
}

thread_local! {
    static EVALUATION: Cell<Option<Evaluation>> = const { Cell::new(None) };
    static LAST_SEQUENCE: Cell<u64> = const { Cell::new(u64::MAX) };
}

impl Evaluation {
    #[inline]
    pub fn current() -> Option<Self> {
        EVALUATION.get()
    }

    /// Runs the evaluation of a node, which may throw.
    pub fn run(sequence: u64, outer_frame: usize, evaluate: impl FnOnce()) {
        struct Restore(Option<Evaluation>);
        impl Drop for Restore {
            fn drop(&mut self) {
                EVALUATION.set(self.0);
            }
        }
        // A node that adds to a parameter's gradient has no number. It runs right after the one that feeds it.
        let sequence = if sequence == u64::MAX { LAST_SEQUENCE.get() } else { sequence };
        LAST_SEQUENCE.set(sequence);
        let _restore = Restore(EVALUATION.replace(Some(Self { sequence, outer_frame })));
        evaluate();
    }
}

/// The stacks that recorded the latest nodes.
#[derive(Default)]
pub struct Nodes {
    /// The upper part of a key, and a stack. Empty until there is a node.
    table: Vec<(u32, StackId)>,
    /// The thread and the stack that recorded the last one.
    last: (u64, StackId),
}

impl Nodes {
    pub fn note(&mut self, sequence: u64, stack: StackId) {
        self.table.resize(NODES, (0, 0));
        self.last = (this_thread(), stack);
        let (index, tag) = slot(self.last.0, sequence);
        self.table[index] = (tag, stack);
    }

    /// Whether the operation that a stack is in has been recorded.
    #[inline]
    pub fn is_recording(&self, stack: StackId) -> bool {
        self.last.1 == stack && self.last.0 == this_thread()
    }

    /// Each thread numbers its own nodes. A device's are evaluated on a thread that recorded none.
    pub fn find(&self, sequence: u64) -> Option<StackId> {
        [this_thread(), self.last.0].into_iter().find_map(|thread| {
            let (index, tag) = slot(thread, sequence);
            self.table.get(index).filter(|entry| entry.0 == tag && entry.1 != 0).map(|entry| entry.1)
        })
    }
}

fn this_thread() -> u64 {
    LAST_SEQUENCE.with(|local| std::ptr::from_ref(local).addr() as u64)
}

fn slot(thread: u64, sequence: u64) -> (usize, u32) {
    let key = (thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16).wrapping_add(sequence);
    (key as usize % NODES, (key / NODES as u64) as u32)
}
