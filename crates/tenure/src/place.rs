use std::fmt;

/// Where memory lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// Ordinary memory.
    Host,
    /// Page-locked host memory, which a device can copy to and from directly.
    Pinned,
    /// The memory of the device with this number. The host cannot read it.
    Device(u32),
}

impl Place {
    /// Whether the host can read and write memory here.
    pub fn is_host_visible(self) -> bool {
        matches!(self, Self::Host | Self::Pinned)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("host"),
            Self::Pinned => f.write_str("pinned"),
            Self::Device(number) => write!(f, "device {number}"),
        }
    }
}
