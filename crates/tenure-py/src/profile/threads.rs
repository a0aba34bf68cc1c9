//! Reads the stacks of other threads, which may be running.
//!
//! Waiting for the GIL would show where a thread stops, and not where it was. So the kernel does each read. What it gives
//! may be out of date, but it cannot fault.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;

use foldhash::HashMap;
use pyo3::ffi;
use pyo3::prelude::*;
use tenure_os::activity::Activity;
use tenure_os::thread::uncancelled;
use tenure_os::{clock, peek};
use tenure_profile::Frame;

use super::gil::{self, Gil};
use super::interpreter::{self, INSTRUCTION, Interpreter, OWNED_BY_C, TAG_BITS, TYPE};

const WORD: usize = size_of::<usize>();
/// Offsets in `PyThreadState`, in any object of variable size, in `str` and in `bytes`.
const NEXT_THREAD: usize = 8;
const LENGTH: usize = 16;
const TEXT_FLAGS: usize = 32;
const BYTES: usize = 32;
/// These bound the walk through lists that are changing.
const MOST_THREADS: usize = 256;
const MOST_FRAMES: usize = 256;
const MOST_TABLE_BYTES: usize = 1 << 20;
/// A thread whose innermost frame is in one of these is waiting for others.
const WAITING_IN: [&str; 7] = [
    "/threading.py",
    "/queue.py",
    "/selectors.py",
    "/socket.py",
    "/futures/thread.py",
    "/connection.py",
    "/subprocess.py",
];
/// A thread that has used less processor time since the last look has not run.
const LEAST_TIME: Duration = Duration::from_micros(200);
/// How often that time is waited for, while a thread has no processor.
const MOST_PAUSES: usize = 200;

/// What [`Interpreter`] does not need to know.
struct Layout {
    interpreter: &'static Interpreter,
    state: usize,
    code_type: usize,
    /// The offset of a thread's id. The system's follows it.
    id: usize,
    line_table: usize,
    first_line: usize,
    /// Where the characters of a string begin, if they are ASCII, and if not.
    characters: [usize; 2],
    gil: Option<Gil>,
    locks: Range<usize>,
}

static LAYOUT: OnceLock<Option<Layout>> = OnceLock::new();

/// Must be called from Python code.
pub fn prepare(py: Python<'_>, interpreter: &'static Interpreter) {
    if LAYOUT.get().is_none() {
        let found = Layout::find(py, interpreter).ok().flatten();
        LAYOUT.get_or_init(|| found);
    }
}

pub fn can_be_read() -> bool {
    matches!(LAYOUT.get(), Some(Some(_)))
}

/// A frame's code object, and the instruction that it is at.
#[derive(Clone, Copy)]
pub struct Position {
    pub code: usize,
    pub instruction: usize,
}

impl Position {
    pub fn describe(self) -> Option<Frame> {
        LAYOUT.get()?.as_ref()?.describe(self)
    }
}

impl Layout {
    /// `None` unless this thread's own frame reads right.
    fn find(py: Python<'_>, interpreter: &'static Interpreter) -> PyResult<Option<Self>> {
        let code = py.import("sys")?.call_method0("_getframe")?.getattr("f_code")?;
        let table = code.getattr("co_linetable")?.as_ptr().addr();
        let header = |text: &str| -> PyResult<usize> {
            Ok(text.into_pyobject(py)?.call_method0("__sizeof__")?.extract::<usize>()?
                - text.chars().count()
                - 1)
        };
        let offset_of =
            |value, object: usize| (0..256).step_by(WORD).find(|at| peek::word(object + at) == Some(value));
        // SAFETY: the GIL is held.
        let (state, thread, id) =
            unsafe { (ffi::PyInterpreterState_Get(), ffi::PyThreadState_Get().addr(), libc::pthread_self()) };
        let Some((id, line_table)) =
            offset_of(id as usize, thread).zip(offset_of(table, code.as_ptr().addr()))
        else {
            return Ok(None);
        };
        let layout = Self {
            interpreter,
            state: state.expose_provenance(),
            code_type: code.get_type_ptr().addr(),
            id,
            line_table,
            first_line: if py.version_info() < (3, 12) { 72 } else { 68 },
            characters: [header("two words")?, header("deux mots \u{e9}")?],
            gil: Gil::find(py, thread),
            locks: gil::locks(),
        };
        let read = layout.positions(thread).next().and_then(|position| layout.describe(position));
        Ok((read == interpreter.own_frames().next().map(|frame| frame.describe())).then_some(layout))
    }

    /// A thread's frames, from the innermost out.
    fn positions(&self, thread: usize) -> impl Iterator<Item = Position> {
        let layout = self.interpreter.layout;
        let innermost =
            layout.innermost.iter().try_fold(thread, |base, offset| peek::word(base.wrapping_add(*offset)));
        let read = |address: usize| {
            let mut frame = [[0; WORD]; 10];
            peek::bytes(address, frame.as_flattened_mut()).map(|()| frame)
        };
        let word = |frame: &[[u8; WORD]; 10], offset: usize| usize::from_ne_bytes(frame[offset / WORD]);
        std::iter::successors(innermost.and_then(read), move |frame| read(word(frame, layout.caller)))
            .take(MOST_FRAMES)
            .filter(move |frame| frame.as_flattened()[layout.owner] < OWNED_BY_C)
            .filter(move |frame| word(frame, layout.function) & !TAG_BITS != self.interpreter.none)
            .map(move |frame| Position {
                code: word(&frame, layout.code) & !TAG_BITS,
                instruction: word(&frame, INSTRUCTION),
            })
    }

    fn innermost_file(&self, thread: usize) -> Option<String> {
        self.text(self.field(self.positions(thread).next()?.code, self.interpreter.file)?)
    }

    fn system_id(&self, thread: usize) -> Option<u32> {
        peek::word(thread.wrapping_add(self.id + WORD)).map(|id| id as u32)
    }

    fn field(&self, code: usize, offset: usize) -> Option<usize> {
        peek::word(code.wrapping_add(TYPE)).filter(|&class| class == self.code_type)?;
        peek::word(code + offset)
    }

    fn text(&self, string: usize) -> Option<String> {
        let (length, flags) =
            (peek::word(string.wrapping_add(LENGTH))?, peek::word(string.wrapping_add(TEXT_FLAGS))?);
        let (width, is_ascii) = (flags >> 2 & 7, flags >> 6 & 1 == 1);
        let mut bytes = vec![0; length.min(Frame::MAX_TEXT) * [1, 2, 4].into_iter().find(|&it| it == width)?];
        peek::bytes(string + self.characters[usize::from(!is_ascii)], &mut bytes)?;
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        Some(
            bytes
                .chunks(width)
                .map(|it| char::from_u32(number(it)).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect(),
        )
    }

    fn describe(&self, Position { code, instruction }: Position) -> Option<Frame> {
        let table = self.field(code, self.line_table)?;
        let mut entries = vec![0; peek::word(table.wrapping_add(LENGTH))?.min(MOST_TABLE_BYTES)];
        peek::bytes(table + BYTES, &mut entries)?;
        // A frame that has not begun is just before its first instruction.
        let offset = instruction.checked_sub(code)?.saturating_sub(self.interpreter.bytecode);
        let line = line_at(&entries, self.field(code, self.first_line)? as u32, offset / 2)?;
        let [name, file] =
            [self.interpreter.name, self.interpreter.file].map(|offset| self.text(self.field(code, offset)?));
        Some(Frame::python(&name?, &file?, line))
    }
}

/// The line of an instruction, from a table in the form of CPython's `InternalDocs/code_objects.md`.
fn line_at(table: &[u8], first_line: u32, instruction: usize) -> Option<u32> {
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        line = line.wrapping_add_signed(match entry[0] >> 3 & 15 {
            form @ 10..=12 => i32::from(form - 10),
            13 | 14 => {
                let length = entry[1..].iter().position(|byte| byte & 0x40 == 0)?;
                let number = entry[1..=1 + length]
                    .iter()
                    .rev()
                    .fold(0u32, |number, byte| number << 6 | u32::from(byte & 0x3f));
                (number >> 1) as i32 * if number & 1 == 1 { -1 } else { 1 }
            }
            _ => 0,
        });
        end += usize::from(entry[0] & 7) + 1;
        if instruction < end {
            return Some(line);
        }
    }
    None
}

fn is_waiting_in(file: &str) -> bool {
    WAITING_IN.iter().any(|it| file.ends_with(it))
}

pub struct Thread {
    state: usize,
    /// What Python knows it by.
    pub id: usize,
}

impl Thread {
    /// Whether it sleeps, or waits for other threads. It is then in no call that a library's threads work for.
    pub fn is_idle(&self) -> bool {
        self.is_waiting() || self.activity() == Some(Activity::Idle)
    }

    /// Whether it may be in a call that sets other threads to work.
    pub fn may_be_calling(&self) -> bool {
        self.suits_a_call(self.activity())
    }

    /// The same, with more care. A thread on its way into the GIL's queue or out of it passes for a caller, so this waits
    /// until it blocks, or has run for longer than that takes.
    pub fn is_calling(&self) -> bool {
        let time = || self.system_id().and_then(clock::time_of_thread).unwrap_or_default();
        let end = time() + LEAST_TIME;
        for _ in 0..MOST_PAUSES {
            let activity = self.activity();
            if !self.suits_a_call(activity) {
                return false;
            }
            if activity != Some(Activity::Running) || time() >= end {
                break;
            }
            uncancelled(|| std::thread::sleep(LEAST_TIME));
        }
        true
    }

    /// Such a call lets go of the GIL, and does not queue for it.
    fn suits_a_call(&self, activity: Option<Activity>) -> bool {
        let Some(Some(layout)) = LAYOUT.get() else { return false };
        let is_queueing =
            matches!(activity, Some(Activity::Futex(address)) if layout.locks.contains(&address));
        let has_gil = layout.gil.is_some_and(|gil| gil.is_with(self.state));
        !(is_queueing || has_gil || activity == Some(Activity::Idle) || self.is_waiting())
    }

    fn is_waiting(&self) -> bool {
        self.innermost_file().is_some_and(|file| is_waiting_in(&file))
    }

    fn innermost_file(&self) -> Option<String> {
        LAYOUT.get()?.as_ref()?.innermost_file(self.state)
    }

    fn system_id(&self) -> Option<u32> {
        LAYOUT.get()?.as_ref()?.system_id(self.state)
    }

    fn activity(&self) -> Option<Activity> {
        Activity::of(self.system_id()?)
    }

    pub fn is_importing(&self) -> bool {
        self.innermost_file().is_some_and(|file| file.starts_with("<frozen importlib"))
    }

    /// Its frames, from the innermost out.
    pub fn positions(&self) -> Vec<Position> {
        LAYOUT
            .get()
            .and_then(Option::as_ref)
            .map_or(Vec::new(), |layout| layout.positions(self.state).collect())
    }
}

/// The processor time of each thread, at the last look.
#[derive(Default)]
pub struct Threads(HashMap<usize, Duration>);

impl Threads {
    /// The thread that the process is most likely working for: one that has run since the last look, or else one that is
    /// inside a package, and not one that waits for other threads.
    pub fn likeliest(&mut self) -> Option<Thread> {
        let layout = LAYOUT.get()?.as_ref()?;
        // SAFETY: the main interpreter's state is never freed, and the call only reads a pointer from it.
        let first = unsafe {
            interpreter::PyInterpreterState_ThreadHead(std::ptr::with_exposed_provenance_mut(layout.state))
        };
        let next = |&thread: &usize| peek::word(thread.wrapping_add(NEXT_THREAD)).filter(|&next| next != 0);
        let all: Vec<_> = std::iter::successors(Some(first.addr()), next).take(MOST_THREADS).collect();
        let before = std::mem::take(&mut self.0);
        let mut rank = |state: usize| {
            let file = layout.innermost_file(state)?;
            let time = clock::time_of_thread(layout.system_id(state)?).unwrap_or_default();
            self.0.insert(state, time);
            let ran = Some(time.saturating_sub(*before.get(&state).unwrap_or(&time)))
                .filter(|&ran| ran >= LEAST_TIME);
            Some((!is_waiting_in(&file), ran, file.contains("-packages/"), time))
        };
        let state = match all[..] {
            [only] => only,
            _ => all.into_iter().filter_map(|state| Some((rank(state)?, state))).max()?.1,
        };
        Some(Thread { state, id: peek::word(state.wrapping_add(layout.id))? })
    }
}
