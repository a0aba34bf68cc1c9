/// Where a search stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The size of the best plan so far.
    pub arena_bytes: u64,
    /// No plan is smaller than this.
    pub lower_bound: u64,
}
