//! Spilling needs Linux. Elsewhere there is never a [`Spill`].

use std::io;
use std::path::{Path, PathBuf};

use crate::{Figures, Freed, Placement, Pool, Refusal, Site};

pub enum Spill {}

impl Spill {
    pub fn choose_folder(_: Option<&Path>) -> io::Result<PathBuf> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "spilling needs Linux"))
    }

    pub fn new(_: usize, folder: Option<&Path>, _: Box<dyn Pool>) -> io::Result<Self> {
        Self::choose_folder(folder).and(Err(io::ErrorKind::Unsupported.into()))
    }

    pub fn tracks(&self, _: usize) -> bool {
        match *self {}
    }

    pub fn place(&self, _: usize, _: usize, _: bool) -> Result<Placement, Refusal> {
        match *self {}
    }

    pub fn track(&self, _: usize, _: usize, _: Site) {}

    pub fn free(&self, _: usize) -> Freed {
        match *self {}
    }

    pub fn sizes(&self, _: usize) -> Option<(usize, usize)> {
        None
    }

    pub fn resize_filed(&self, _: usize, _: usize) -> Option<(usize, usize)> {
        None
    }

    pub fn resize_in_pool<R>(&self, _: usize, _: usize, _: impl FnOnce() -> Option<R>) -> Option<R> {
        None
    }

    pub fn while_anonymous<R>(&self, _: [usize; 2], _: impl FnOnce() -> R) -> Option<R> {
        None
    }

    pub fn set_size(&self, _: usize) {}

    pub fn figures(&self) -> Figures {
        match *self {}
    }
}
