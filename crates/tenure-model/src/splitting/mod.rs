//! Lowers a graph's peak by running parts of it in pieces. Nothing here knows a file format.
//!
//! A *stage* is a run of operators that is repeated for each *turn* of a loop. Each turn computes one
//! *piece* of the stage's results, along one or two axes, its *cuts*. A *row* is one index along a cut,
//! whatever that axis means. An operator with a sliding window is wrong near the edge of a piece, so
//! earlier pieces have a *halo*: extra rows that are computed and then cropped away.

mod body;
mod cost;
mod cut;
mod division;
mod network;
mod paths;
mod reach;
mod search;
mod stage;

pub use body::{Action, Body, Operand, Piece};
pub use cost::Usage;
pub use cut::{Cut, Span};
pub use division::{Division, Entry, Split};
pub use network::{Network, Prices, Rule, Step, Style, Window, broadcast_rules, gcd, reshape_rules};
pub use search::divisions;
pub use stage::Stage;
