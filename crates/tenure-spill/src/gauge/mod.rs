//! Measures the job in a few microseconds.

mod ledger;

use std::io;

use tenure_os::descriptor::Descriptor;
use tenure_os::process::Rss;

use crate::UNBOUNDED;
use crate::budget::Budget;
use ledger::{Entry, Ledger};

pub use ledger::watch_peak;

pub struct Gauge {
    statm: Descriptor,
    pub ledger: Ledger,
    pub rss: Rss,
}

impl Gauge {
    pub fn new() -> io::Result<Self> {
        Ok(Self { statm: Descriptor::open(Rss::PATH)?, ledger: Ledger::join(), rss: Rss::default() })
    }

    /// In a forked child.
    pub fn restart(&mut self) {
        self.reopen();
        self.read();
        self.ledger.rejoin(self.rss.private);
    }

    fn reopen(&mut self) {
        if let Ok(statm) = Descriptor::open(Rss::PATH) {
            self.statm = statm;
        }
    }

    fn read(&mut self) {
        match self.statm.get().ok().and_then(Rss::read) {
            Some(rss) => self.rss = rss,
            None => self.reopen(),
        }
    }

    /// `movable` is how much of the process's private memory could go to disk, or back to the system.
    pub fn measure(&mut self, budget: &mut Budget, cached: usize, spilled: usize, movable: usize) {
        self.read();
        let own =
            Entry { private: self.rss.private, cached, spilled, movable: movable.min(self.rss.private) };
        // Another copy of tenure may have taken the process over.
        let job = if budget.size < UNBOUNDED { self.ledger.publish(own) } else { own };
        budget.used = job.private + job.cached;
        budget.fixed = job.private - job.movable;
        budget.spilled = job.spilled;
    }
}
