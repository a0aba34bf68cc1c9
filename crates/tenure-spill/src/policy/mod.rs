//! What is learned of a program. Nothing here makes a system call.

mod forecast;
mod neighbours;
mod sites;

pub use forecast::Forecast;
pub use neighbours::{Direction, Neighbours};
pub use sites::{Name, Sites, current_site};
