//! The physical memory of the process that leads a job, with that of its descendants.
//!
//! RSS is quick to read, but counts what processes share once for each. So an *audit* reads their proportional sizes, and
//! RSS only says how much each has changed since.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tenure_os::pace::Pace;
use tenure_os::process::{self, Status};
use tenure_os::{clock, family};
use tenure_profile::{Member, Record, file};

use super::state::with_recorder;

/// A poll pauses this many times as long as it took. So does an audit: one that is needed, and any other.
const PAUSES: [u32; 3] = [100, 50, 400];
const HEAD_START: Duration = Duration::from_millis(20);
/// A smaller change than this share is no news.
const LEAST_SHARE: u64 = 64;

struct Seen {
    member: Member,
    at: u64,
    /// How far its RSS was above its proportional size at the last audit.
    excess: Option<u64>,
    /// Its bytes in the journal.
    told: u64,
}

pub struct Family {
    profile: PathBuf,
    seen: BTreeMap<u32, Seen>,
    has_changed: bool,
    told: u64,
    highest: u64,
    polls: Pace,
    audits: [Pace; 2],
}

impl Family {
    pub fn new(profile: PathBuf) -> Self {
        let [polls, needed, other] = PAUSES.map(|pause| Pace::with_head_start(pause, HEAD_START));
        let (seen, has_changed, told, highest) = Default::default();
        Self { profile, seen, has_changed, told, highest, polls, audits: [needed, other] }
    }

    pub fn poll(&mut self) {
        if self.seen.len() <= 1 && !family::has_children() {
            return;
        }
        let with_size = |pid| Some((pid, Status::of(pid).memory()?));
        let read = || family::members(std::process::id()).into_iter().filter_map(with_size).collect();
        let Some(sizes): Option<BTreeMap<_, _>> = self.polls.run(read) else { return };
        let mut news = self.note_changes(&sizes);
        let before = self.total(&sizes);
        let is_needed = self.has_changed || before > self.highest + self.highest / LEAST_SHARE;
        let total = self.audit(is_needed).unwrap_or(before);
        for seen in self.seen.values_mut().filter(|it| it.member.bytes > it.told + it.told / LEAST_SHARE) {
            seen.told = seen.member.bytes;
            news.push(seen.member.clone());
        }
        self.highest = self.highest.max(total);
        let is_news = total.abs_diff(self.told) > self.told / LEAST_SHARE;
        self.told = if is_news { total } else { self.told };
        with_recorder(|recorder| {
            let journal = &mut recorder.journal;
            let others = news.into_iter().filter(|member| member.pid != std::process::id());
            others.for_each(|member| journal.add(Record::Member(Box::new(member))));
            is_news.then(|| journal.add(Record::Family(journal.now(), total)));
        });
    }

    /// Returns the members that have ended.
    fn note_changes(&mut self, sizes: &BTreeMap<u32, u64>) -> Vec<Member> {
        let ended = self.seen.extract_if(.., |pid, _| !sizes.contains_key(pid));
        let ended: Vec<_> = ended.map(|(_, seen)| Member { end: Some(seen.at), ..seen.member }).collect();
        self.has_changed |= !ended.is_empty() || self.seen.len() < sizes.len();
        for &pid in sizes.keys() {
            let member = Member { pid, name: String::new(), bytes: 0, is_recorded: false, end: None };
            self.seen.entry(pid).or_insert(Seen { member, at: 0, excess: None, told: 0 }).at = clock::date();
        }
        ended
    }

    /// A process counts from its first audit on.
    fn total(&self, sizes: &BTreeMap<u32, u64>) -> u64 {
        self.seen.iter().filter_map(|(pid, seen)| Some(sizes[pid].saturating_sub(seen.excess?))).sum()
    }

    fn audit(&mut self, is_needed: bool) -> Option<u64> {
        let total = self.audits[usize::from(!is_needed)].run(|| {
            let recorded: Vec<_> =
                file::parts(&self.profile).iter().filter_map(|it| file::pid_of(it)).collect();
            let examine = |(&pid, seen): (&u32, &mut Seen)| {
                let (status, bytes) = (Status::of(pid), process::proportional_memory(pid)?);
                let member = &mut seen.member;
                seen.excess = Some(status.memory()?.saturating_sub(bytes));
                (member.name, member.bytes) = (status.name().to_owned(), member.bytes.max(bytes));
                if !member.is_recorded && recorded.contains(&pid) {
                    (member.is_recorded, seen.told) = (true, 0);
                }
                Some(bytes)
            };
            self.seen.iter_mut().filter_map(examine).sum()
        })?;
        self.has_changed = false;
        Some(total)
    }
}
