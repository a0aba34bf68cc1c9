//! Where the processes of a job add their memory up.
//!
//! RSS is quick to read, but counts what a fork has shared once for each process. So an *audit* corrects it from time to time
//! by the proportional sizes, which are slow to read. One process audits all, since the shares must be of one moment.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use tenure_os::clock::{coarse_time, date, thread_time};
use tenure_os::process::{self, Status, figure};
use tenure_os::shared_table;

const ROWS: usize = 1024;
/// An audit pauses this many times as long as it took, and at least this long.
const PAUSE: u32 = 20;
const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// A process's words, by these indices.
type Row = [AtomicU64; FIELDS];
const FIELDS: usize = 6;
/// 0 if the row is free.
const PID: usize = 0;
const PRIVATE: usize = 1;
const CACHED: usize = 2;
const SPILLED: usize = 3;
const MOVABLE: usize = 4;
/// What to add to its private RSS. It may be negative.
const CORRECTION: usize = 5;

/// The first row has the job's own words.
const USED_ROWS: usize = 0;
const AUDIT_DUE: usize = 1;
const AUDITS: usize = 2;
const DEPARTURES: usize = 3;
const PEAK: usize = 4;

#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub private: usize,
    pub cached: usize,
    pub spilled: usize,
    pub movable: usize,
}

#[derive(Clone, Copy)]
pub struct Ledger {
    head: &'static Row,
    rows: &'static [Row],
    own: &'static Row,
    /// The last audit that was seen, and the process's page faults then.
    audited: (u64, usize),
}

/// `job` is the value of `TENURE_JOB`: the leader, which may change, and the start.
fn table_of(job: &[u8]) -> Option<(&'static Row, &'static [Row])> {
    let name = foldhash::fast::FixedState::default().hash_one(job.rsplit(|&byte| byte == b',').next());
    shared_table::join::<{ ROWS * FIELDS }>(name)?.as_chunks().0.split_first()
}

/// Returns what tells the most that a job has taken, even after its end.
pub fn watch_peak(job: &[u8]) -> impl Fn() -> u64 + use<> {
    let table = table_of(job);
    move || table.map_or(0, |(head, _)| head[PEAK].load(SeqCst))
}

impl Ledger {
    /// Where the system has no shared memory, or the ledger is full, a process counts only itself.
    pub fn join() -> Self {
        let job = std::env::var_os("TENURE_JOB")
            .unwrap_or_else(|| format!("{},{}", std::process::id(), date()).into());
        let table = table_of(job.as_encoded_bytes());
        table.and_then(|(head, rows)| Self::enter(head, rows, 0)).unwrap_or_else(Self::alone)
    }

    /// In a forked child, whose memory its parent counts already.
    pub fn rejoin(&mut self, inherited: usize) {
        *self = Self::enter(self.head, self.rows, inherited).unwrap_or_else(Self::alone);
    }

    fn alone() -> Self {
        let [head, own]: &'static [Row; 2] = Box::leak(Box::default());
        head[USED_ROWS].store(1, SeqCst);
        own[PID].store(std::process::id().into(), SeqCst);
        Self { head, rows: std::slice::from_ref(own), own, audited: (0, 0) }
    }

    fn enter(head: &'static Row, rows: &'static [Row], inherited: usize) -> Option<Self> {
        let pid = std::process::id().into();
        // It has a row already if it has replaced itself with `exec`.
        let index = rows.iter().position(|row| row[PID].load(SeqCst) == pid).or_else(|| {
            rows.iter().position(|row| row[PID].compare_exchange(0, pid, SeqCst, SeqCst).is_ok())
        })?;
        rows[index][CORRECTION].store((inherited as u64).wrapping_neg(), SeqCst);
        head[USED_ROWS].fetch_max(index as u64 + 1, SeqCst);
        Some(Self {
            head,
            rows,
            own: &rows[index],
            audited: (head[AUDITS].load(SeqCst), process::minor_faults()),
        })
    }

    fn members(&self) -> impl Iterator<Item = &'static Row> {
        self.rows
            .iter()
            .take(self.head[USED_ROWS].load(Relaxed) as usize)
            .filter(|row| row[PID].load(Relaxed) != 0)
    }

    /// Returns the job's sums.
    pub fn publish(&mut self, own: Entry) -> Entry {
        // It is only a guess, which may make room but must refuse nothing.
        let copied = self.copied_bytes();
        let figures = [
            (PRIVATE, own.private + copied),
            (CACHED, own.cached),
            (SPILLED, own.spilled),
            (MOVABLE, own.movable + copied),
        ];
        figures.into_iter().for_each(|(field, bytes)| self.own[field].store(bytes as u64, Relaxed));
        let mut sum = Entry::default();
        for row in self.members() {
            let word = |field: usize| row[field].load(Relaxed) as usize;
            let private = word(PRIVATE).saturating_add_signed(word(CORRECTION) as isize);
            sum.private += private;
            sum.cached += word(CACHED);
            sum.spilled += word(SPILLED);
            sum.movable += word(MOVABLE).min(private);
        }
        self.head[PEAK].fetch_max((sum.private + sum.cached) as u64, Relaxed);
        sum
    }

    /// A write to a shared page copies it, which RSS does not show. Any fault since the audit may have been one.
    fn copied_bytes(&mut self) -> usize {
        let shared = -(self.own[CORRECTION].load(Relaxed) as isize);
        if shared <= 0 {
            return 0;
        }
        let (audits, faults) = (self.head[AUDITS].load(Relaxed), process::minor_faults());
        if audits != self.audited.0 {
            self.audited = (audits, faults);
        }
        ((faults - self.audited.1) * process::page_size()).min(shared as usize)
    }

    /// How many processes have left the job.
    pub fn departures(&self) -> u64 {
        self.head[DEPARTURES].load(Relaxed)
    }

    /// Whether an audit is due. If so, it is the caller's to make.
    pub fn claim_audit(&self) -> bool {
        let (due, now) = (self.head[AUDIT_DUE].load(SeqCst), coarse_time().as_micros() as u64);
        // If this process ends meanwhile, another takes over after a second.
        due <= now && self.head[AUDIT_DUE].compare_exchange(due, now + 1_000_000, SeqCst, SeqCst).is_ok()
    }

    pub fn audit(&self) {
        let (start, is_alone) = (thread_time(), self.members().count() == 1);
        let findings: Vec<_> = self
            .members()
            .map(|row| (row, row[PID].load(SeqCst)))
            .map(|(row, pid)| (row, pid, examine(pid as u32, is_alone)))
            .collect();
        for (row, pid, finding) in findings {
            match finding {
                Some((private, correction)) => {
                    row[PRIVATE].store(private, SeqCst);
                    row[CORRECTION].store(correction, SeqCst);
                }
                None => {
                    row[PRIVATE..].iter().for_each(|word| word.store(0, SeqCst));
                    let _ = row[PID].compare_exchange(pid, 0, SeqCst, SeqCst);
                    self.head[DEPARTURES].fetch_add(1, SeqCst);
                }
            }
        }
        self.head[AUDITS].fetch_add(1, SeqCst);
        let pause = LEAST_PAUSE.max((thread_time() - start) * PAUSE);
        self.head[AUDIT_DUE].store((coarse_time() + pause).as_micros() as u64, SeqCst);
    }
}

/// A process's private RSS and its correction. `None` if it has ended.
fn examine(pid: u32, is_alone: bool) -> Option<(u64, u64)> {
    let proportional = || {
        let text = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        let private = figure(&text, "Anonymous")?;
        Some((private, (figure(&text, "Pss_Anon")? + figure(&text, "Pss_Shmem")?).wrapping_sub(private)))
    };
    let plain = || {
        let status = Status::of(pid);
        status.bytes("RssAnon").zip(status.bytes("RssShmem"))
    };
    (!is_alone).then(proportional).flatten().or_else(plain)
}
