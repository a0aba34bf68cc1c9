//! What no call tells of: pages that are touched. A thread polls RSS, and looks closer when that has changed.

use std::time::{Duration, Instant};

use tenure::Manager;
use tenure_os::page_table::{self, PageTable};
use tenure_os::process::{Gauge, Rss};
use tenure_os::thread::leave_descriptors;
use tenure_os::worker::{Paused, Shift, Worker};
use tenure_profile::{Content, Frame, Place, Record, StackId};

use super::census::Reading;
use super::family::Family;
use super::recorder::Recorder;
use super::state::with_recorder;
use crate::onset;
use tenure_os::pace::Pace;
use tenure_os::reentry;

/// Between polls while RSS rises, and otherwise.
const BUSY_INTERVAL: Duration = Duration::from_millis(2);
const IDLE_INTERVAL: Duration = Duration::from_millis(10);
/// A level RSS is still looked at this often, since its parts may change.
const LEVEL_INTERVAL: Duration = Duration::from_millis(50);
/// A smaller change of RSS is none.
const LEAST_BYTES: usize = 1 << 20;
/// A look pauses this many times as long as it took: one at a new peak, and any other.
const PEAK_PAUSE: u32 = 10;
const PAUSE: u32 = 300;

struct Watcher {
    /// RSS at the last poll, at the last look, and the most at any look.
    polled: usize,
    seen: usize,
    highest: usize,
    seen_at: Instant,
    peak_pace: Pace,
    pace: Pace,
    /// What was running at the last look, if that found new pages.
    growing: Option<StackId>,
    family: Option<Family>,
}

/// `None` if there is no thread to be had. It ends when the recording stops.
pub fn start(on_each_poll: fn(), family: Option<Family>) -> Option<Worker<()>> {
    let (peak_pace, pace, seen_at) = (Pace::new(PEAK_PAUSE), Pace::new(PAUSE), Instant::now());
    let mut watcher =
        Watcher { polled: 0, seen: 0, highest: 0, seen_at, peak_pace, pace, growing: None, family };
    Worker::spawn("tenure-profile", move |shift| reentry::inside(|| watcher.watch(shift, on_each_poll))).ok()
}

impl Watcher {
    fn watch(&mut self, shift: &Shift, on_each_poll: fn()) -> Result<(), Paused> {
        let lasting = leave_descriptors().then(Gauge::open).flatten();
        let read = || lasting.as_ref().map_or_else(|| Gauge::open()?.read(), Gauge::read);
        let wish =
            |recorder: &mut Recorder| (!recorder.is_stopped).then_some(recorder.mappings.has_new_shared);
        while let Some(has_new_shared) = with_recorder(wish).flatten() {
            on_each_poll();
            self.family.iter_mut().for_each(Family::poll);
            let rss = read().map_or(0, |Rss { private, mapped }| private + mapped);
            let is_rising = rss > std::mem::replace(&mut self.polled, rss) + LEAST_BYTES / 4;
            let is_peak = rss >= self.highest + LEAST_BYTES;
            if has_new_shared
                || rss.abs_diff(self.seen) >= LEAST_BYTES
                || self.seen_at.elapsed() >= LEVEL_INTERVAL
            {
                // Pages that are found late would count for a later line.
                let pace =
                    if is_peak || self.growing.is_some() { &mut self.peak_pace } else { &mut self.pace };
                if let Some(growing) = pace.run(|| look(self.growing)) {
                    (self.growing, self.seen, self.seen_at) = (growing, rss, Instant::now());
                    self.highest = self.highest.max(rss);
                }
            }
            shift.sleep(if is_rising { BUSY_INTERVAL } else { IDLE_INTERVAL })?;
        }
        Ok(())
    }
}

/// Charges new pages, and takes a census. Returns what is running now, if there were any.
///
/// Pages that keep coming count for `growing`, which was running when they began to. Otherwise the last pages of a long
/// call would count for the line after it.
pub fn look(growing: Option<StackId>) -> Option<StackId> {
    let (mappings, running) = with_recorder(|recorder| {
        recorder.journal.beat();
        recorder.mappings.has_new_shared = false;
        (recorder.mappings.list(), recorder.attribution.running(&mut recorder.journal))
    })?;
    let table = std::fs::File::open(page_table::PATH).ok();
    let scans = mappings
        .into_iter()
        .map(|(start, it)| (start, it, it.scan(start, table.as_ref().map(PageTable))))
        .collect();
    let reading = Reading::take();
    let (gained, is_import) = with_recorder(|recorder| {
        let (attribution, journal) = (&mut recorder.attribution, &mut recorder.journal);
        let blamed = |journal: &mut _| {
            Some(attribution.of_content(
                journal,
                growing.filter(|&stack| stack != 0).or(running)?,
                Content::Pages,
            ))
        };
        let gained = recorder.mappings.update(journal, scans, blamed);
        reading.inspect(|reading| recorder.take_census(reading, running));
        let stacks = &recorder.journal.process().stacks;
        (
            gained as usize,
            stacks.walk(running.unwrap_or(0)).any(|it| Frame::is_import(&stacks.frames()[it as usize])),
        )
    })?;
    onset::note_other(if is_import { 0 } else { gained });
    note_reserved();
    (gained >= LEAST_BYTES).then_some(running.unwrap_or(0))
}

/// Records the most that each place's pool has held.
fn note_reserved() {
    let places = with_recorder(|recorder| {
        recorder
            .journal
            .process()
            .accounts
            .iter()
            .map(|it| (it.place, it.peak_reserved_bytes))
            .collect::<Vec<_>>()
    });
    for (place, known) in places.into_iter().flatten() {
        let pool = Manager::global().pool(match place {
            Place::Host => tenure::Place::Host,
            Place::Device(number) => tenure::Place::Device(number.into()),
            Place::Process => continue,
        });
        if let Some(bytes) =
            pool.ok().map(|it| it.stats().reserved_bytes as u64).filter(|&it| Some(it) > known)
        {
            with_recorder(|recorder| recorder.journal.add(Record::Reserved(place, bytes)));
        }
    }
}
