//! Where stacks come from.

use std::any::Any;

use tenure_profile::{Process, StackId};

use super::journal::Journal;
use super::names::Names;

/// The language whose lines a profile names.
pub trait Language: Sync {
    /// A reader for one profile.
    fn reader(&self) -> Box<dyn StackReader>;

    /// Called on a thread before its stack is read, with no lock held.
    fn prepare_to_read(&self) {}

    /// A number for the calling thread's innermost frame, for [`StackReader::own`].
    fn innermost_frame(&self) -> usize {
        0
    }

    /// Adds what was too dear to record while the process ran.
    fn complete(&self, _: &mut Process) {}
}

/// Finds the numbers of stacks. It runs under the recorder's lock, so it must wait for no other.
pub trait StackReader: Any + Send {
    /// The stack that the calling thread's frames inside the frame `outer` make on top of `base`. `None` if there are none.
    fn own(
        &mut self,
        names: &mut Names,
        journal: &mut Journal,
        base: StackId,
        outer: usize,
    ) -> Option<StackId>;

    /// The stack of the thread that the others most likely work for, which is empty if that is idle. With `must_wait`, it
    /// is also empty if that runs code of its own. `None` if other threads cannot be read.
    fn waiting(&mut self, _: &mut Names, _: &mut Journal, _must_wait: bool) -> Option<StackId> {
        None
    }
}
