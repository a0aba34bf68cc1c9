//! Keeps idle pages out of a child process. Shared, they would fault one by one when reused.

use super::spans::BACKED;
use super::{Store, inward};
use crate::sys::fork::Side;

impl Store {
    pub fn before_fork(&mut self) {
        self.set_idle_pages_inherited(false);
    }

    pub fn after_fork(&mut self, side: Side) {
        self.set_idle_pages_inherited(true);
        if side == Side::Child && self.geometry.is_some() {
            self.trim_pages();
        }
    }

    fn set_idle_pages_inherited(&self, inherited: bool) {
        let Some(geometry) = self.geometry else { return };
        let idle =
            self.spans.iter(BACKED, geometry.page).map(|id| inward(&self.spans[id].range(), geometry.page));
        idle.filter(|pages| !pages.is_empty()).for_each(|pages| self.source.set_inherited(pages, inherited));
    }
}
