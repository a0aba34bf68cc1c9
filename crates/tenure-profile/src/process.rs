//! Everything that is recorded about one process.

use std::collections::BTreeMap;

use crate::program::program_name;
use crate::{
    Account, Change, Ending, Finding, Frame, Identity, Invalid, MAX_LIVE_BYTES, Member, Place, Record,
    Refusal, Resident, Role, Spill, StackId, Stacks, require, series,
};

/// Of more descendants, the smallest that has ended is forgotten.
const MOST_MEMBERS: usize = 1024;
const MOST_NOTES: usize = 16;
/// Thousands of years.
const MAX_TIME: u64 = 1 << 58;

/// A process's stacks, and its memory in each place.
#[derive(Debug, Default)]
pub struct Process {
    /// Which process it is.
    pub identity: Identity,
    /// The name of its machine. Empty in a profile of version 1.
    pub machine: String,
    /// The stacks that the rest refers to.
    pub stacks: Stacks,
    /// One for each place that it has used.
    pub accounts: Vec<Account>,
    /// Samples of its RSS, in the order of time. The highest and the last are always kept.
    pub resident: Vec<Resident>,
    /// Its highest RSS less clean pages of files, by stack. Empty in a profile of version 1.
    pub census: Vec<(StackId, u64)>,
    /// If it leads its job: times, and the physical memory that it and its descendants had then.
    pub family: Vec<(u64, u64)>,
    /// Those descendants, by their ids.
    pub members: BTreeMap<u32, Member>,
    /// The most bytes that each stack has had in a role.
    pub roles: BTreeMap<(StackId, Role), u64>,
    /// What the recording could not see.
    pub notes: Vec<String>,
    /// What the last look at its objects found.
    pub findings: Vec<Finding>,
    /// Its last failed allocation.
    pub refusal: Option<Refusal>,
    /// Its figures under `--ram`.
    pub spill: Option<Spill>,
    /// How many steps it has marked.
    pub steps: u64,
    /// The times at which some of those ended, with their numbers.
    pub step_times: Vec<(u64, u64)>,
    /// The time of its last change or sign of life, or of its end.
    pub time: u64,
    /// `None` if it was killed, or is still running.
    pub ending: Option<Ending>,
}

impl Process {
    /// See [`Process::has_worked`].
    pub const LEAST_WORK_BYTES: u64 = 8 << 20;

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

    /// Whether it has made a tensor, or taken more memory than a helper of a job would.
    pub fn has_worked(&self) -> bool {
        self.accounts.iter().any(|it| it.place != Place::Process) || self.growth() >= Self::LEAST_WORK_BYTES
    }

    /// The most that it has taken while it was recorded. RSS also shows what no call told of.
    pub fn growth(&self) -> u64 {
        let moments = self.accounts.iter().flat_map(|account| account.timeline().moments());
        let own = |sample: &Resident| sample.total().saturating_sub(sample.files);
        let first = self.resident.first().map_or(0, own);
        let rises = self.resident.iter().map(|sample| own(sample).saturating_sub(first));
        // Small ones are noise.
        let rises = rises.filter(|&rise| rise >= Self::LEAST_WORK_BYTES);
        moments.map(|moment| moment.bytes).chain(rises).max().unwrap_or(0)
    }

    /// The last time at which anything is known of it.
    pub fn duration(&self) -> u64 {
        let moments = self.accounts.iter().filter_map(|account| account.timeline().moments().last());
        moments
            .map(|moment| moment.time)
            .chain(self.resident.last().map(|it| it.time))
            .chain(self.family.last().map(|it| it.0))
            .fold(self.time, u64::max)
    }

    /// Takes a record into account. After an error, the process must not be used.
    pub fn apply(&mut self, record: &Record) -> Result<(), Invalid> {
        match record {
            Record::Frame(frame) => drop(self.stacks.add_frame((**frame).clone())?),
            Record::Detail(frame, detail) => self.stacks.set_detail(*frame, detail)?,
            Record::Stack(caller, frame) => drop(self.stacks.add_stack(*caller, *frame)?),
            Record::Change(delay, change) => self.change(*delay, *change)?,
            Record::Step => {
                self.steps += 1;
                self.apply(&Record::StepTime(self.time, self.steps))?;
            }
            Record::StepTime(time, number) => add_point(&mut self.step_times, *time, *number)?,
            Record::Family(time, bytes) => add_point(&mut self.family, *time, *bytes)?,
            Record::Machine(name) => self.machine = Frame::clip(name),
            Record::Member(member) => self.add_member(member)?,
            Record::Role(stack, role, bytes) => {
                self.stacks.check(*stack)?;
                self.roles.insert((*stack, *role), *bytes.min(&MAX_LIVE_BYTES));
            }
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
            Record::Census(shares) => {
                shares.iter().try_for_each(|&(stack, _)| self.stacks.check(stack))?;
                let total = shares.iter().map(|share| share.1).fold(0, u64::saturating_add);
                require(total <= MAX_LIVE_BYTES, "RSS may be at most 256 TiB")?;
                self.census.clone_from(shares);
            }
            Record::Note(text) => {
                require(self.notes.len() < MOST_NOTES, "a process may have at most 16 notes")?;
                self.notes.push(Frame::clip(text));
            }
            Record::Spill(spill) => self.spill = Some(**spill),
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

    /// Gives files the names that the user knows them by.
    pub fn rename_files(&mut self, name_of: impl Fn(&str) -> Option<String>) {
        let found = self.findings.iter_mut().filter_map(|finding| match finding {
            Finding::Held(holding) => holding.store.as_mut(),
            Finding::Unused { last_use, .. } => Some(&mut **last_use),
            _ => None,
        });
        for frame in self.stacks.frames_mut().iter_mut().chain(found) {
            name_of(&frame.file).into_iter().for_each(|name| frame.file = Frame::clip(&name));
        }
    }

    /// The records that define its frames and stacks.
    pub fn definitions(&self) -> impl Iterator<Item = Record> {
        let frames = self.stacks.frames().iter().map(|frame| Record::Frame(Box::new(frame.clone())));
        let stacks = (1..).map_while(|stack| self.stacks.split(stack));
        frames.chain(stacks.map(|(caller, frame)| Record::Stack(caller, frame)))
    }

    /// The fewest records that make this process again.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        [Record::Process(Box::new(self.identity.clone())), Record::Machine(self.machine.clone())]
            .into_iter()
            .chain(self.definitions())
            .chain(self.accounts.iter().flat_map(Account::records))
            .chain(self.resident.iter().map(|&sample| Record::Resident(Box::new(sample))))
            .chain(self.family.iter().map(|&(time, bytes)| Record::Family(time, bytes)))
            .chain(self.members.values().map(|member| Record::Member(Box::new(member.clone()))))
            .chain(self.roles.iter().map(|(&(stack, role), &bytes)| Record::Role(stack, role, bytes)))
            .chain(self.step_times.iter().map(|&(time, number)| Record::StepTime(time, number)))
            .chain([Record::Clock(self.time, self.steps), Record::Findings(self.findings.clone())])
            .chain([Record::Census(self.census.clone())])
            .chain(self.notes.iter().cloned().map(Record::Note))
            .chain(self.refusal.map(|refusal| Record::Refusal(Box::new(refusal))))
            .chain(self.spill.map(|spill| Record::Spill(Box::new(spill))))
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
        series::push(&mut self.resident, sample, |it| (it.time, it.total()));
        Ok(())
    }

    fn add_member(&mut self, member: &Member) -> Result<(), Invalid> {
        require(member.bytes <= MAX_LIVE_BYTES, "RSS may be at most 256 TiB")?;
        self.members.insert(member.pid, Member { name: Frame::clip(&member.name), ..*member });
        if self.members.len() > MOST_MEMBERS
            && let Some(least) = self.members.values().min_by_key(|it| (it.end.is_none(), it.bytes))
        {
            self.members.remove(&{ least.pid });
        }
        Ok(())
    }
}

fn add_point(points: &mut Vec<(u64, u64)>, time: u64, height: u64) -> Result<(), Invalid> {
    require(points.last().is_none_or(|last| last.0 <= time), "time runs backwards")?;
    require(height <= MAX_LIVE_BYTES, "a figure is impossible")?;
    series::push(points, (checked(time)?, height), |&point| point);
    Ok(())
}

#[inline]
fn checked(time: u64) -> Result<u64, Invalid> {
    require(time <= MAX_TIME, "a time is impossible").map(|()| time)
}
