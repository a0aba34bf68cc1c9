//! Turns what the gate sees into records.

use std::cmp::Reverse;
use std::thread::Thread;

use foldhash::HashMap;
use tenure::ByteSize;
use tenure_profile::{Change, Content, Place, Record, Refusal, Resident, Spill, StackId};

use super::attribution::Attribution;
use super::blocks::{Block, Blocks};
use super::census::{Census, Counted, Reading};
use super::garbage::Garbage;
use super::gradients::Gradients;
use super::journal::Journal;
use super::language::Language;
use super::mappings::Mappings;
use super::sampler::{self, EXACT, INTERVAL};
use tenure_os::pace::Pace;

/// This many live blocks of one stack are a pile.
pub const PILE_BLOCKS: u64 = 8;
/// The program's variables are looked at when a site's tensors have doubled, if they are a pile
/// of this size, and at a new peak of this size.
const PILE_BLOCK_BYTES: u64 = 1024;
const PILE_BYTES: u64 = 1 << 20;
const LOOK_PEAK_BYTES: u64 = 8 << 20;
const LOOK_PEAK_SHARE: u64 = 32;
/// A census on a thread of the program's pauses this many times as long as it took.
const CENSUS_PAUSE: u32 = 50;

pub struct Recorder {
    pub journal: Journal,
    pub attribution: Attribution,
    /// The live tensors.
    pub(super) tensors: Blocks,
    /// The live blocks of the process's account.
    counted: HashMap<usize, Counted>,
    pub(super) mappings: Mappings,
    pub(super) language: &'static dyn Language,
    pub(super) gradients: Gradients,
    pub(super) garbage: Garbage,
    pub(super) census: Census,
    pub(super) census_pace: Pace,
    /// Once the program has ended, the interpreter frees all that is left, which is of no interest.
    pub is_stopped: bool,
    /// The thread that looks at the program's variables, and whether it should.
    pub inspector: Option<Thread>,
    pub wants_look: bool,
    /// The host's live tensors at which it next should, and the same for all of its memory.
    next_look: u64,
    next_whole_look: u64,
}

impl Recorder {
    pub(super) fn new(mut journal: Journal, language: &'static dyn Language) -> Self {
        Self {
            attribution: Attribution::new(&mut journal, language.reader()),
            journal,
            tensors: Blocks::default(),
            counted: HashMap::default(),
            mappings: Mappings::default(),
            language,
            gradients: Gradients::default(),
            garbage: Garbage::default(),
            census: Census::default(),
            census_pace: Pace::new(CENSUS_PAUSE),
            is_stopped: false,
            inspector: None,
            wants_look: false,
            next_look: LOOK_PEAK_BYTES,
            next_whole_look: LOOK_PEAK_BYTES,
        }
    }

    /// What made the block that starts at an address, or the mapping that it lies in; and the bytes that it stands for.
    pub fn block_at(&self, address: usize) -> Option<Block> {
        let counted = || self.counted.get(&address).map(|&block| block.into());
        self.tensors.get(address).or_else(counted).or_else(|| self.mappings.block_at(address))
    }

    /// What made the mapping that an address lies in.
    pub fn mapping_at(&self, address: usize) -> Option<StackId> {
        self.mappings.at(address).map(|mapping| mapping.stack)
    }

    /// `old` is the block that this one is the new size of.
    #[inline]
    pub(super) fn add_tensor(&mut self, place: Place, address: usize, bytes: usize, old: Old) {
        let stack = self.attribution.tensor(&mut self.journal, bytes as u64);
        let block = Block { stack, bytes: Block::MAX_BYTES.min(bytes as u64) };
        let is_kept = bytes > 0 && self.tensors.insert(address, block);
        self.replace(place, old.tensor, is_kept.then_some(block));
        if place == Place::Host && (bytes >= EXACT || sampler::is_due(bytes)) {
            self.count(address, stack, bytes, old.counted);
        } else {
            self.replace(Place::Process, old.counted.map(Block::from), None);
        }
        if block.bytes >= PILE_BLOCK_BYTES
            && let Some(site) = self.journal.process().account(place).and_then(|account| account.site(stack))
            && site.pause == 0
            && site.live_blocks.is_power_of_two()
            && site.live_blocks >= PILE_BLOCKS
            && site.live_bytes >= PILE_BYTES
        {
            self.ask_for_look();
        }
    }

    /// The block is large, or is a sample.
    pub(super) fn add_other(&mut self, address: usize, bytes: usize, content: Content, old: Old) {
        let stack = self.attribution.block(&mut self.journal, content, bytes as u64);
        self.count(address, stack, bytes, old.counted);
    }

    fn count(&mut self, address: usize, stack: StackId, bytes: usize, old: Option<Counted>) {
        let is_exact = bytes >= EXACT;
        let bytes = Block::MAX_BYTES.min(if is_exact { bytes } else { INTERVAL } as u64);
        let new = Counted { stack, bytes, may_be_untouched: is_exact };
        // A block is still there if its free was not seen.
        let stale = self.take_counted(address);
        self.replace(Place::Process, stale.map(Block::from), None);
        let is_kept = self.put_counted(address, new);
        self.replace(Place::Process, old.map(Block::from), is_kept.then_some(new.into()));
    }

    fn put_counted(&mut self, address: usize, block: Counted) -> bool {
        let has_room = self.counted.try_reserve(1).is_ok();
        if has_room {
            self.counted.insert(address, block);
            sampler::note(address, 1);
        }
        has_room
    }

    #[inline]
    fn take_counted(&mut self, address: usize) -> Option<Counted> {
        let block = sampler::may_be_recorded(address).then(|| self.counted.remove(&address))??;
        sampler::note(address, -1);
        Some(block)
    }

    /// Records that one block is gone and another is there, or that a block has a new size.
    #[inline]
    fn replace(&mut self, place: Place, old: Option<Block>, new: Option<Block>) {
        let mut change = |stack, bytes, blocks| self.journal.change(Change { place, stack, bytes, blocks });
        match (old, new) {
            (Some(old), Some(new)) if old.stack == new.stack => {
                change(new.stack, new.bytes as i64 - old.bytes as i64, 0)
            }
            _ => {
                old.into_iter().for_each(|old| change(old.stack, -(old.bytes as i64), -1));
                new.into_iter().for_each(|new| change(new.stack, new.bytes as i64, 1));
            }
        }
    }

    /// Forgets a block's address, which may become another's. It stays live.
    #[inline]
    pub(super) fn take(&mut self, address: usize, is_tensor: bool) -> Old {
        let tensor = is_tensor.then(|| self.tensors.remove(address)).flatten();
        Old { tensor, counted: self.take_counted(address) }
    }

    /// Undoes [`Recorder::take`].
    pub(super) fn put_back(&mut self, address: usize, old: Old) {
        old.tensor.map(|block| self.tensors.insert(address, block));
        old.counted.map(|block| self.put_counted(address, block));
    }

    /// Whether a census should come before a block's free. A peak may be over before the watcher sees it.
    #[inline]
    pub(super) fn ends_a_peak(&self, old: Old) -> bool {
        let is_due =
            |block: Counted| self.census.is_due(self.journal.live_bytes(Place::Process), block.bytes);
        old.counted.is_some_and(is_due) && self.census_pace.is_due()
    }

    #[inline]
    pub(super) fn free(&mut self, place: Place, old: Old) {
        if place == Place::Host
            && let (Some(block), live) = (old.tensor, self.journal.live_bytes(place))
            && live >= self.next_look
            && block.bytes >= live / 1024
        {
            self.next_look = live + live / LOOK_PEAK_SHARE;
            self.ask_for_look();
        }
        old.tensor.or(old.counted.map(Block::from)).into_iter().for_each(|block| self.garbage.note(block));
        self.replace(place, old.tensor, None);
        self.replace(Place::Process, old.counted.map(Block::from), None);
    }

    /// Returns the lines that hold the most, for the error's message.
    pub(super) fn refused(&mut self, place: Place, stack: StackId, bytes: usize) -> String {
        const LINES: usize = 3;
        self.journal.add(Record::Refusal(Box::new(Refusal { place, stack, bytes: bytes as u64 })));
        self.ask_for_look();
        let process = self.journal.process();
        let mut lines: HashMap<(&str, u32), u64> = HashMap::default();
        let places = if place == Place::Host { &[place, Place::Process][..] } else { &[place] };
        for account in places.iter().filter_map(|&place| process.account(place)) {
            for site in account.sites().iter().filter(|site| site.live_bytes > 0) {
                if let Some(frame) = process.stacks.own_line(site.stack)
                    && (process.stacks.content(site.stack) == Content::Tensors) == (account.place == place)
                {
                    *lines.entry((&frame.file, frame.line)).or_default() += site.live_bytes;
                }
            }
        }
        let mut lines: Vec<_> = lines.into_iter().collect();
        lines.sort_by_key(|&(line, bytes)| (Reverse(bytes), line));
        let least = lines.first().map_or(0, |first| first.1 / 100);
        let describe = |&((file, line), bytes): &((&str, u32), u64)| {
            format!("{} from {}:{line}", ByteSize(bytes), file.replace(char::is_control, "\u{fffd}"))
        };
        let lines: Vec<_> = lines.iter().take(LINES).filter(|line| line.1 > least).map(describe).collect();
        if lines.is_empty() { String::new() } else { format!(". Live now: {}", lines.join(", ")) }
    }

    /// Keeps the sample of RSS too, unless it says nothing new. That the process still lives is news each second.
    pub(super) fn take_census(&mut self, reading: &Reading, running: Option<StackId>) {
        let recording = (&mut self.attribution, &mut self.journal);
        let (sample, time) =
            (self.census.take(reading, &mut self.counted, recording, running), self.journal.now());
        let differs = |last: &Resident| {
            let mut parts = last.parts().into_iter().zip(sample.parts());
            time - last.time >= Resident::LONGEST_GAP
                || parts.any(|(then, now)| then.abs_diff(now) > sample.total() / 1024)
        };
        if self.journal.process().resident.last().is_none_or(differs) {
            self.journal.add(Record::Resident(Box::new(Resident { time, ..sample })));
        }
        let live = self.journal.live_bytes(Place::Process);
        if live >= self.next_whole_look {
            self.next_whole_look = live + live / LOOK_PEAK_SHARE;
            self.ask_for_look();
        }
        let spill = reading.spill.as_ref().map(|it| Spill {
            ram: it.size_bytes as u64,
            peak: it.peak_bytes as u64,
            written: it.written_bytes,
            read: it.read_bytes,
            waited: it.waited.as_micros() as u64,
        });
        if let Some(spill) = spill.filter(|_| spill != self.journal.process().spill) {
            self.journal.add(Record::Spill(Box::new(spill)));
        }
    }

    fn ask_for_look(&mut self) {
        if !std::mem::replace(&mut self.wants_look, true) {
            self.inspector.iter().for_each(Thread::unpark);
        }
    }
}

/// What was recorded of a block that is being freed or resized.
#[derive(Clone, Copy, Default)]
pub(super) struct Old {
    tensor: Option<Block>,
    counted: Option<Counted>,
}

impl Old {
    pub fn is_recorded(self) -> bool {
        self.counted.is_some()
    }
}

impl From<Counted> for Block {
    fn from(Counted { stack, bytes, .. }: Counted) -> Self {
        Self { stack, bytes }
    }
}
