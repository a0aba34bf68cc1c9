use super::copies::Copies;

/// What a rewriting chooses besides its stages.
#[derive(Clone, Copy, Default)]
pub struct Design {
    pub copies: Copies,
    /// It uses what OpenVINO does not load. Its loops are Scans, which write each piece straight into the stack,
    /// where a Loop keeps them until its end. And its branches have no memory pattern.
    pub is_ort_only: bool,
    /// The whole steps between two stages get a graph of their own.
    pub isolates: bool,
    /// Each run first fills and frees so many bytes. The arena then has one large region, whose free parts
    /// merge, in place of a series of small ones.
    pub reserved_bytes: u64,
}
