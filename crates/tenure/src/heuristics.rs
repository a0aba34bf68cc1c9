//! The host pool's heuristics, each of which `benches/heuristics.py` switches off to measure what it buys.

/// A build with `--cfg tenure_switches` leaves out those that this variable names.
#[cfg(tenure_switches)]
const VARIABLE: &str = "WITHOUT_HEURISTICS";

macro_rules! heuristics {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Heuristic {
            $($(#[$doc])* $name,)*
        }

        #[cfg(tenure_switches)]
        const NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}

heuristics! {
    /// Idle pages are kept only once they have been needed again.
    Earning,
    /// Holes are released at a free, unless they have been needed again.
    HoleBudget,
    /// Holes that keep faulting in raise the ceiling.
    RisingCeiling,
    /// A frugal pool releases holes below the ceiling, and spares the unused end of its last page.
    Frugality,
    /// Idle pages move to where a block needs them.
    Moves,
    /// Idle pages make way when the rest of the process grows.
    Displacement,
    /// Idle pages are offered to the system at a free, and not only by the pool's thread.
    EagerOffers,
    /// Huge pages go only to sizes that have proved to be used densely.
    Witnesses,
    /// A new kind of block gets fresh pages, in case it touches few.
    Census,
    /// A block goes beside the older neighbour of its hole.
    OlderNeighbour,
}

impl Heuristic {
    #[cfg(not(tenure_switches))]
    #[inline(always)]
    pub fn is_on(self) -> bool {
        true
    }

    #[cfg(tenure_switches)]
    pub fn is_on(self) -> bool {
        static OFF: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| {
            let names = std::env::var(VARIABLE).unwrap_or_default();
            let bit = |name| 1 << NAMES.iter().position(|&known| known == name).expect("no such heuristic");
            names.split_whitespace().map(bit).sum()
        });
        *OFF >> self as u32 & 1 == 0
    }
}
