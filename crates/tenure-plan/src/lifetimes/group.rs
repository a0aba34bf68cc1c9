use super::Role;
use crate::{Buffer, Error, Plan, Planner, Problem};

/// The tensors of one role, as a problem.
pub(super) struct Group {
    pub role: Role,
    pub problem: Problem,
    /// Each buffer's tensor.
    pub tensors: Vec<usize>,
    pub total_bytes: u64,
}

impl Group {
    pub fn plan(&self, planner: &Planner) -> Result<Plan, Error> {
        planner.plan(&self.problem).map_err(|error| error.renumbered(&self.tensors))
    }

    pub fn alignment(&self) -> u64 {
        self.problem.buffers().iter().map(Buffer::alignment).max().unwrap_or(1)
    }
}
