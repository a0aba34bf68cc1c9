//! Everything that is recorded about one process.

use crate::program::program_name;
use crate::{
    Account, Change, Ending, Finding, Identity, Invalid, MAX_LIVE_BYTES, Place, Record, Refusal, Resident,
    Stacks, require,
};

/// When there are this many samples of RSS, the higher of each two stays.
const MOST_SAMPLES: usize = 1024;
/// Thousands of years.
const MAX_TIME: u64 = 1 << 58;

/// A process's stacks, and its memory in each place.
#[derive(Debug, Default)]
pub struct Process {
    /// Which process it is.
    pub identity: Identity,
    /// The stacks that the rest refers to.
    pub stacks: Stacks,
    /// One for each place that it has used.
    pub accounts: Vec<Account>,
    /// Samples of its RSS, in the order of time. The highest and the last are always kept.
    pub resident: Vec<Resident>,
    /// What the last look at its objects found.
    pub findings: Vec<Finding>,
    /// Its last failed allocation.
    pub refusal: Option<Refusal>,
    /// How many steps it has marked.
    pub steps: u64,
    /// The time of its last change or sign of life, or of its end.
    pub time: u64,
    /// `None` if it was killed, or is still running.
    pub ending: Option<Ending>,
}

impl Process {
    /// A process that has done nothing yet. Of its command, only the program's name is kept.
    pub fn new(mut identity: Identity) -> Self {
        identity.command = program_name(&identity.command);
        Self { identity, ..Self::default() }
    }

    /// Its memory in a place.
    #[inline]
    pub fn account(&self, place: Place) -> Option<&Account> {
        self.accounts.iter().find(|account| account.place == place)
    }

    /// The last time at which anything is known of it.
    pub fn duration(&self) -> u64 {
        let moments = self.accounts.iter().filter_map(|account| account.timeline().moments().last());
        moments
            .map(|moment| moment.time)
            .chain(self.resident.last().map(|it| it.time))
            .fold(self.time, u64::max)
    }

    /// Takes a record into account. After an error, the process must not be used.
    pub fn apply(&mut self, record: &Record) -> Result<(), Invalid> {
        match record {
            Record::Frame(frame) => drop(self.stacks.add_frame((**frame).clone())?),
            Record::Detail(frame, detail) => self.stacks.set_detail(*frame, detail)?,
            Record::Stack(caller, frame) => drop(self.stacks.add_stack(*caller, *frame)?),
            Record::Change(delay, change) => self.change(*delay, *change)?,
            Record::Step => self.steps += 1,
            Record::Site(place, site) => {
                self.stacks.check(site.stack)?;
                self.account_mut(*place).add_site((**site).clone())?;
            }
            Record::Moment(place, time, changes) => {
                self.account_mut(*place).show(checked(*time)?, changes)?
            }
            Record::Clock(time, steps) => (self.time, self.steps) = (checked(*time)?, checked(*steps)?),
            Record::Resident(sample) => self.add_sample(**sample)?,
            Record::Reserved(place, bytes) => self.account_mut(*place).peak_reserved_bytes = Some(*bytes),
            Record::Findings(findings) => {
                findings.iter().try_for_each(|finding| self.stacks.check(finding.stack()))?;
                self.findings.clone_from(findings);
            }
            Record::Refusal(refusal) => {
                self.stacks.check(refusal.stack)?;
                self.refusal = Some(**refusal);
            }
            Record::End(time, ending) => (self.time, self.ending) = (checked(*time)?, Some(*ending)),
            Record::Unwritten | Record::Process(_) | Record::Seal => {
                return Err(Invalid("a record is out of place"));
            }
        }
        Ok(())
    }

    /// Applies a [`Record::Change`], which nearly all records are.
    #[inline]
    pub fn change(&mut self, delay: u64, change: Change) -> Result<(), Invalid> {
        self.stacks.check(change.stack)?;
        let (time, step) = (checked(self.time.saturating_add(delay))?, self.steps);
        self.time = time;
        self.account_mut(change.place).change(time, step, change)
    }

    /// The fewest records that make this process again.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let frames = self.stacks.frames().iter().map(|frame| Record::Frame(Box::new(frame.clone())));
        let stacks = (1..).map_while(|stack| self.stacks.split(stack));
        [Record::Process(Box::new(self.identity.clone()))]
            .into_iter()
            .chain(frames)
            .chain(stacks.map(|(caller, frame)| Record::Stack(caller, frame)))
            .chain(self.accounts.iter().flat_map(Account::records))
            .chain(self.resident.iter().map(|&sample| Record::Resident(Box::new(sample))))
            .chain([Record::Clock(self.time, self.steps), Record::Findings(self.findings.clone())])
            .chain(self.refusal.map(|refusal| Record::Refusal(Box::new(refusal))))
            .chain(self.ending.map(|ending| Record::End(self.time, ending)))
    }

    #[inline]
    fn account_mut(&mut self, place: Place) -> &mut Account {
        let index = self.accounts.iter().position(|account| account.place == place).unwrap_or_else(|| {
            self.accounts.push(Account::new(place));
            self.accounts.len() - 1
        });
        &mut self.accounts[index]
    }

    fn add_sample(&mut self, sample: Resident) -> Result<(), Invalid> {
        checked(sample.time)?;
        require(sample.total() <= MAX_LIVE_BYTES, "RSS may be at most 256 TiB")?;
        require(self.resident.last().is_none_or(|last| last.time <= sample.time), "time runs backwards")?;
        if self.resident.len() == MOST_SAMPLES {
            // Buckets of equal time, so that the old samples do not thin out faster than the new.
            let width = sample.time / (MOST_SAMPLES as u64 / 2) + 1;
            let buckets = self.resident.chunk_by(|a, b| a.time / width == b.time / width);
            self.resident = buckets.filter_map(|it| it.iter().copied().max_by_key(Resident::total)).collect();
        }
        self.resident.push(sample);
        Ok(())
    }
}

#[inline]
fn checked(time: u64) -> Result<u64, Invalid> {
    require(time <= MAX_TIME, "a time is impossible").map(|()| time)
}
