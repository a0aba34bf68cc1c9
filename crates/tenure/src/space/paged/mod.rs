//! Memory from a back end with pages, whose addresses are apart from the memory behind them.

mod backlog;
mod density;
mod growth;
mod pages;
mod pieces;
pub(super) mod purge;
mod reservations;
mod site;

pub(crate) use backlog::Batch;
pub(super) use growth::Growth;
pub(super) use pages::Pages;
pub(super) use site::missing_bytes;
