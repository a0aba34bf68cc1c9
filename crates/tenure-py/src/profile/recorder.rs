//! Turns what the hooks see into records.

use std::cmp::Reverse;
use std::thread::Thread;

use foldhash::HashMap;
use tenure::ByteSize;
use tenure_profile::{Change, Place, Record, Refusal, Resident};

use super::attribution::Attribution;
use super::blocks::{Block, Blocks};
use super::findings::PILE_BLOCKS;
use super::journal::Journal;
use super::resident::PoolPages;

/// RSS is measured when the peak has risen by this share, and by this much.
const PEAK_SHARE: u64 = 32;
const PEAK_BYTES: u64 = 1 << 20;
/// The program's variables are looked at when a site's blocks have doubled, if they are a pile
/// of this size, and at a new peak of this size.
const PILE_BLOCK_BYTES: u64 = 1024;
const PILE_BYTES: u64 = 1 << 20;
const LOOK_PEAK_BYTES: u64 = 8 << 20;

pub struct Recorder {
    pub journal: Journal,
    pub attribution: Attribution,
    pub blocks: Blocks,
    pub pages: PoolPages,
    /// Once the program has ended, the interpreter frees all that is left, which is of no interest.
    pub is_stopped: bool,
    /// The thread that looks at the program's variables, and whether it should.
    pub watcher: Option<Thread>,
    pub wants_look: bool,
    /// The host's live bytes at which RSS is next measured.
    next_peak: u64,
}

impl Recorder {
    pub fn new(mut journal: Journal) -> Self {
        let attribution = Attribution::new(&mut journal);
        let (blocks, pages, is_stopped, watcher, wants_look) = Default::default();
        Self { journal, attribution, blocks, pages, is_stopped, watcher, wants_look, next_peak: PEAK_BYTES }
    }

    /// `old` is the block that this one is the new size of.
    #[inline]
    pub fn allocated(&mut self, place: Place, address: usize, bytes: usize, old: Option<Block>) {
        let known_modules = self.attribution.python.new_modules.len();
        let block = Block {
            stack: self.attribution.block(&mut self.journal),
            bytes: Block::MAX_BYTES.min(bytes as u64),
        };
        let is_kept = bytes > 0 && self.blocks.insert(address, block);
        match old {
            Some(old) if is_kept && old.stack == block.stack => {
                let bytes = block.bytes as i64 - old.bytes as i64;
                self.journal.change(Change { place, stack: block.stack, bytes, blocks: 0 });
            }
            _ => {
                if let Some(old) = old {
                    self.count(place, old, -1);
                }
                if !is_kept {
                    return;
                }
                self.count(place, block, 1);
            }
        }
        if place == Place::Host {
            self.pages.note(address, bytes);
        }
        if block.bytes >= PILE_BLOCK_BYTES
            && let Some(site) =
                self.journal.process().account(place).and_then(|account| account.site(block.stack))
            && site.pause == 0
            && site.live_blocks.is_power_of_two()
            && site.live_blocks >= PILE_BLOCKS
            && site.live_bytes >= PILE_BYTES
        {
            self.ask_for_look();
        }
        if known_modules == 0 && !self.attribution.python.new_modules.is_empty() {
            self.wake_watcher();
        }
    }

    #[inline]
    pub fn freed(&mut self, place: Place, address: usize) {
        let Some(block) = self.blocks.remove(address) else { return };
        // A peak may be over before the watcher sees it. By its first large free, it has been touched.
        if place == Place::Host
            && let live = self.journal.process().account(place).map_or(0, |it| it.timeline().live_bytes())
            && live >= self.next_peak
            && block.bytes >= live / 1024
        {
            self.measure_peak(live);
        }
        self.count(place, block, -1);
    }

    /// Returns the lines that hold the most, for the error's message.
    pub fn refused(&mut self, place: Place, bytes: usize) -> String {
        const LINES: usize = 3;
        let stack = self.attribution.block(&mut self.journal);
        self.journal.add(Record::Refusal(Box::new(Refusal { place, stack, bytes: bytes as u64 })));
        let process = self.journal.process();
        let mut lines: HashMap<(&str, u32), u64> = HashMap::default();
        for site in process.account(place).iter().flat_map(|it| it.sites()).filter(|site| site.live_bytes > 0)
        {
            if let Some(frame) = process.stacks.own_line(site.stack) {
                *lines.entry((&frame.file, frame.line)).or_default() += site.live_bytes;
            }
        }
        let mut lines: Vec<_> = lines.into_iter().collect();
        lines.sort_by_key(|&(line, bytes)| (Reverse(bytes), line));
        let describe = |&((file, line), bytes): &((&str, u32), u64)| {
            format!("{} from {}:{line}", ByteSize(bytes), file.replace(char::is_control, "\u{fffd}"))
        };
        let lines: Vec<_> = lines.iter().take(LINES).map(describe).collect();
        if lines.is_empty() { String::new() } else { format!(". Live now: {}", lines.join(", ")) }
    }

    /// Keeps a sample of RSS, unless it says nothing new. That the process still lives is news each second.
    pub fn sampled(&mut self, sample: Resident) {
        let time = self.journal.now();
        let differs = |last: &Resident| {
            time - last.time >= Resident::LONGEST_GAP
                || last
                    .parts()
                    .into_iter()
                    .zip(sample.parts())
                    .any(|(then, now)| then.abs_diff(now) > sample.total() / 1024)
        };
        if self.journal.process().resident.last().is_none_or(differs) {
            self.journal.add(Record::Resident(Box::new(Resident { time, ..sample })));
        }
    }

    #[inline]
    fn count(&mut self, place: Place, block: Block, sign: i8) {
        let bytes = block.bytes as i64 * i64::from(sign);
        self.journal.change(Change { place, stack: block.stack, bytes, blocks: sign });
    }

    #[cold]
    fn measure_peak(&mut self, live: u64) {
        self.next_peak = live + PEAK_BYTES.max(live / PEAK_SHARE);
        if let Some(sample) = self.pages.measure() {
            self.sampled(sample);
        }
        if live >= LOOK_PEAK_BYTES {
            self.ask_for_look();
        }
    }

    fn ask_for_look(&mut self) {
        if !std::mem::replace(&mut self.wants_look, true) {
            self.wake_watcher();
        }
    }

    fn wake_watcher(&self) {
        self.watcher.iter().for_each(Thread::unpark);
    }
}
