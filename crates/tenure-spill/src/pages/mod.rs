//! The pages that lie in a spill file.

mod filing;
mod page;
mod stock;
mod table;

pub use filing::{Dead, Filing};
pub use page::{Page, Presence, Reason};
pub use table::Table;
