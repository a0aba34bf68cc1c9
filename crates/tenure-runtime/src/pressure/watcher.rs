//! Small objects and libraries' own allocators take memory without asking. A thread polls RSS, more often as the room
//! shrinks, and interrupts the program before the kernel would kill it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tenure::{ByteSize, Pool};
use tenure_os::process::{Gauge, Status};
use tenure_os::thread::leave_descriptors;
use tenure_os::worker::{Paused, Shift, Worker};

use super::guard::Room;
use super::relief::relieve;
use super::state::{GUARD, program};
use crate::{pool, profile};
use tenure_os::reentry;

/// About the most bytes that a process faults in each millisecond.
const FAULT_RATE: u64 = 8 << 20;
const INTERVALS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(100)];
/// The limits are read again once the process has grown by this share of the room, or after this long.
const ROOM_SHARE: u64 = 4;
const LONGEST_TRUST: Duration = Duration::from_millis(500);
/// An interruption takes some milliseconds to arrive, so it comes with this share of the limit to spare, at most
/// these bytes.
const HEADROOM_SHARE: u64 = 50;
const MOST_HEADROOM: u64 = 64 << 20;
/// A process that has grown by less is not to blame.
const LEAST_GROWTH: u64 = 2 << 20;
/// One that has been sent an error may grow by this much more, to handle that.
const GRACE: u64 = 8 << 20;

/// What may lie outside the pool before the next interruption, if an error has been sent since there last was room.
static TOLERATED: AtomicU64 = AtomicU64::new(0);
/// Whether the last such error was a refusal.
static WAS_REFUSED: AtomicBool = AtomicBool::new(false);

/// The least and the most private memory that lies outside the pool. Its own pages come and go meanwhile.
fn outside(pool: &Pool) -> [u64; 2] {
    let private = || Status::own().bytes("RssAnon").unwrap_or(0);
    let (before, in_pool, after) = (private(), pool.resident_bytes().unwrap_or(0) as u64, private());
    [before.min(after), before.max(after)].map(|bytes| bytes.saturating_sub(in_pool))
}

fn headroom(room: &Room) -> u64 {
    MOST_HEADROOM.min(room.limit / HEADROOM_SHARE)
}

fn spare(room: &Room) -> u64 {
    room.bytes.saturating_sub(headroom(room))
}

/// Why the program should get an error, if it still has no room once all that is free has gone back.
pub fn shortage() -> Option<String> {
    reentry::inside(|| {
        let pool = pool::get().ok()?;
        relieve(pool);
        let room = GUARD.with(|(guard, _)| guard.room()).filter(|room| spare(room) == 0)?;
        let [least, most] = outside(pool);
        // The growth may have come before the last error arrived, which the program is now handling.
        if least < TOLERATED.load(Relaxed) {
            return None;
        }
        TOLERATED.store(most + GRACE, Relaxed);
        let (left, limit) = (ByteSize(room.bytes), ByteSize(room.limit));
        let least = pool.spill_stats().filter(|stats| stats.size_bytes as u64 == room.limit);
        let least = least.map(|stats| stats.least_bytes as u64 + headroom(&room) + GRACE);
        let advice = least.map_or(String::new(), |bytes| format!("; it needs at least {}MiB", bytes >> 20));
        let lines = advice + &profile::interrupted(LEAST_GROWTH as usize);
        Some(format!(
            "out of host memory: the process keeps growing, and {left} is left within {}, {limit}{lines}",
            room.name
        ))
    })
}

/// The error has reached the program. Its grace starts again, since the call that it waited for may have used that up.
pub fn note_delivery() {
    WAS_REFUSED.store(false, Relaxed);
    renew_grace();
}

/// A refusal is an error too, and takes the place of an interruption. One after another does not, since a library may be
/// ignoring them.
pub fn note_refusal() {
    if let Some(program) = reentry::inside(program)
        && !WAS_REFUSED.swap(true, Relaxed)
    {
        renew_grace();
        program.cancel_interruption();
    }
}

fn renew_grace() {
    reentry::inside(|| {
        pool::get().iter().for_each(|pool| TOLERATED.store(outside(pool)[1] + GRACE, Relaxed))
    });
}

struct Watcher {
    pool: &'static Pool,
    /// RSS, the spare room and the time at the last measurement.
    measured: (u64, u64, Instant),
    /// What lay outside the pool when there last was room, or at the last interruption.
    outside: u64,
    /// The spare room at which garbage is next collected.
    collect_at: u64,
}

/// The thread ends with the guard. `on_each_poll` is called every tenth of a second at least.
pub fn start(pool: &'static Pool, on_each_poll: fn()) -> Option<Worker<()>> {
    let mut watcher =
        Watcher { pool, measured: (0, 0, Instant::now()), outside: u64::MAX, collect_at: u64::MAX };
    Worker::spawn("tenure-limit", move |shift| reentry::inside(|| watcher.watch(shift, on_each_poll))).ok()
}

impl Watcher {
    fn watch(&mut self, shift: &Shift, on_each_poll: fn()) -> Result<(), Paused> {
        let lasting = leave_descriptors().then(Gauge::open).flatten();
        let read = || lasting.as_ref().map_or_else(|| Gauge::open()?.read(), Gauge::read);
        while let Some(rss) = read().filter(|_| program().is_some()) {
            on_each_poll();
            let (all, (then, spare, time)) = ((rss.private + rss.mapped) as u64, self.measured);
            if all >= then + (spare / ROOM_SHARE).max(LEAST_GROWTH / 2) || time.elapsed() >= LONGEST_TRUST {
                let Some(spare) = self.measure(all >= then + LEAST_GROWTH / 2) else { break };
                self.measured = (all, spare, Instant::now());
            }
            self.measured.0 = self.measured.0.min(all);
            shift.sleep(
                Duration::from_millis(self.measured.1 / 2 / FAULT_RATE).clamp(INTERVALS[0], INTERVALS[1]),
            )?;
        }
        Ok(())
    }

    /// Returns the spare room.
    fn measure(&mut self, has_changed: bool) -> Option<u64> {
        let (room, program) = (GUARD.with(|(guard, _)| guard.room())?, program()?);
        let spare = spare(&room);
        // A `malloc` for Python can be refused, but cannot wait for a collection. So those come ahead of time.
        if spare < self.collect_at.min(room.limit / 2) {
            self.collect_at = spare / 2;
            program.collect_soon();
        }
        self.collect_at = self.collect_at.max(spare / 2);
        if spare > GRACE {
            TOLERATED.store(0, Relaxed);
            WAS_REFUSED.store(false, Relaxed);
        }
        if has_changed || spare == 0 {
            let [least, most] = outside(self.pool);
            let has_grown = least >= TOLERATED.load(Relaxed).max(self.outside.saturating_add(LEAST_GROWTH));
            self.outside = if spare > 0 || has_grown { most } else { most.min(self.outside) };
            (spare == 0 && has_grown).then(|| program.interrupt());
        }
        Some(spare)
    }
}
