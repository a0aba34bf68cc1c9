//! Reads the plain data of a Python pickle. Nothing in it is ever run: an opcode that names a class or
//! a function is an error.
//!
//! A snapshot has millions of small dictionaries, each with a list of the same few thousand frames. So
//! only the keys that the caller asks for are kept, a value takes one word, and equal lists are stored once.

use std::hash::BuildHasher;
use std::io::{self, BufRead, Read};

use foldhash::HashMap;
use tenure_formats::quoted;

pub const PROTOCOL: u8 = 0x80;
pub const MAX_BYTES: u64 = 1 << 30;
const MAX_VALUES: usize = 64_000_000;
/// Python writes a list 1,000 items at a time, so only deep nesting comes near this.
const MAX_PENDING: usize = 100_000;
const MAX_TEXT: usize = 1 << 20;
const BATCH: usize = 1000;

/// A list holds only values of four bytes, in which a number is `Other`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// Anything that a snapshot's reader has no use for, such as a float.
    Other,
    /// A whole number from 0 to 2^56.
    Number(u64),
    Text(u32),
    List(u32),
    Dict(u32),
}

impl Value {
    fn small(self) -> u32 {
        match self {
            Self::Other | Self::Number(_) => 0,
            Self::Text(index) => index << 2 | 1,
            Self::List(index) => index << 2 | 2,
            Self::Dict(index) => index << 2 | 3,
        }
    }

    fn from_small(word: u32) -> Self {
        let index = word >> 2;
        [Self::Other, Self::Text(index), Self::List(index), Self::Dict(index)][word as usize & 3]
    }

    /// With a key, in one word.
    fn entry(self, key: u32) -> u64 {
        let value =
            if let Self::Number(number) = self { number << 1 | 1 } else { u64::from(self.small()) << 1 };
        value << 7 | u64::from(key)
    }

    fn from_entry(word: u64) -> Self {
        if word >> 7 & 1 == 1 { Self::Number(word >> 8) } else { Self::from_small((word >> 8) as u32) }
    }
}

fn key_of(entry: u64) -> u32 {
    entry as u32 & 127
}

/// The values of a pickle.
#[derive(Default)]
pub struct Data {
    /// The wanted keys come first.
    texts: Vec<Box<str>>,
    key_count: u32,
    /// Where each dictionary's entries start, and how many it has.
    dicts: Vec<(u32, u32)>,
    entries: Vec<u64>,
    /// Each list's contents.
    lists: Vec<u32>,
    /// Items, and whether several lists may have them. The first is empty.
    contents: Vec<(Vec<u32>, bool)>,
}

impl Data {
    /// Returns the data and its outermost value. Of dictionaries, only `keys` are kept: at most 128.
    pub fn read(input: impl BufRead, keys: &[&str]) -> Result<(Self, Value), String> {
        let data =
            Self { key_count: keys.len() as u32, contents: vec![(Vec::new(), true)], ..Self::default() };
        let (stack, marks, memo, texts, contents, buffer) = Default::default();
        let mut machine = Machine {
            input: input.take(MAX_BYTES),
            data,
            stack,
            marks,
            memo,
            texts,
            contents,
            buffer,
            values: 0,
        };
        keys.iter().for_each(|key| _ = machine.intern(key));
        match machine.run() {
            Ok(root) => Ok((machine.data, root)),
            Err(_) if machine.input.limit() == 0 => {
                Err(format!("a snapshot may have at most {MAX_BYTES} bytes"))
            }
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err("the snapshot is cut short".to_owned())
            }
            Err(error) => Err(error.to_string()),
        }
    }

    /// A dictionary's value for the key with this index.
    #[inline]
    pub fn get(&self, dict: Value, key: u32) -> Option<Value> {
        let Value::Dict(index) = dict else { return None };
        let (start, count) = self.dicts[index as usize];
        let entries = &self.entries[start as usize..][..count as usize];
        entries.iter().find(|&&entry| key_of(entry) == key).map(|&entry| Value::from_entry(entry))
    }

    pub fn text(&self, value: Value) -> Option<&str> {
        if let Value::Text(index) = value { Some(&self.texts[index as usize]) } else { None }
    }

    /// A number that lists with the same items usually share, and others never do. 0 is for no items.
    pub fn identity(&self, list: Value) -> u32 {
        if let Value::List(index) = list { self.lists[index as usize] } else { 0 }
    }

    /// A list's or a tuple's items. Anything else has none.
    pub fn items(&self, list: Value) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator {
        self.contents[self.identity(list) as usize].0.iter().map(|&word| Value::from_small(word))
    }

    pub fn dict_count(&self) -> usize {
        self.dicts.len()
    }
}

struct Machine<R> {
    input: io::Take<R>,
    data: Data,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: Vec<u32>,
    texts: HashMap<Box<str>, u32>,
    /// Short lists' contents, by their hash.
    contents: HashMap<u64, u32>,
    buffer: Vec<u8>,
    /// The words that have been stored.
    values: usize,
}

fn damaged() -> io::Error {
    io::Error::other("this is not a snapshot: its pickle is damaged")
}

impl<R: BufRead> Machine<R> {
    /// The opcodes are those of Python's `pickletools`.
    fn run(&mut self) -> io::Result<Value> {
        loop {
            let value = match self.number::<1>()? as u8 {
                b'h' => self.recall::<1>()?,
                b'j' => self.recall::<4>()?,
                b'K' => Value::Number(self.number::<1>()?),
                b'M' => Value::Number(self.number::<2>()?),
                b'J' => {
                    Some(self.number::<4>()?).filter(|it| it >> 31 == 0).map_or(Value::Other, Value::Number)
                }
                0x8a => self.long()?,
                0x8c => self.text::<1>()?,
                b'X' => self.text::<4>()?,
                0x8d => self.text::<8>()?,
                b'N' | 0x88 | 0x89 => Value::Other,
                b'G' => self.number::<8>().map(|_| Value::Other)?,
                b'C' => self.bytes::<1>().map(|()| Value::Other)?,
                b'B' | 0x8b => self.bytes::<4>().map(|()| Value::Other)?,
                b'}' => {
                    self.data.dicts.push((0, 0));
                    self.values += 1;
                    Value::Dict(self.data.dicts.len() as u32 - 1)
                }
                b']' | b')' | 0x8f => self.tuple(self.stack.len())?,
                opcode @ 0x85..=0x87 => {
                    self.last(usize::from(opcode - 0x84)).and_then(|from| self.tuple(from))?
                }
                b't' | 0x91 => self.mark().and_then(|from| self.tuple(from))?,
                b'.' => return self.stack.pop().ok_or_else(damaged),
                opcode => {
                    self.act(opcode)?;
                    continue;
                }
            };
            self.stack.push(value);
            self.check_size()?;
        }
    }

    /// The opcodes that push no value.
    fn act(&mut self, opcode: u8) -> io::Result<()> {
        match opcode {
            b'(' => self.marks.push(self.stack.len()),
            0x94 => self.remember(self.memo.len() as u64)?,
            b'q' => self.number::<1>().and_then(|index| self.remember(index))?,
            b'r' => self.number::<4>().and_then(|index| self.remember(index))?,
            b'a' => self.last(1).and_then(|from| self.append(from))?,
            b'e' | 0x90 => self.mark().and_then(|from| self.append(from))?,
            b's' => self.last(2).and_then(|from| self.set_items(from))?,
            b'u' => self.mark().and_then(|from| self.set_items(from))?,
            0x95 => _ = self.number::<8>()?,
            PROTOCOL => {
                if let newer @ 6.. = self.number::<1>()? {
                    return Err(io::Error::other(format!("the pickle's protocol {newer} is newer than 5")));
                }
            }
            b'c' | b'i' | 0x93 | 0x81..=0x84 | 0x92 | b'R' | b'b' | b'o' | b'P' | b'Q' => {
                let name =
                    self.name_of_code(opcode).map_or(String::new(), |name| format!(", {}", quoted(&name)));
                return Err(io::Error::other(format!(
                    "the pickle names a class or function{name}, and a snapshot is plain data; nothing was run"
                )));
            }
            _ => {
                return Err(io::Error::other(
                    "this is not a snapshot: a pickle of plain data, in protocol 2 to 5",
                ));
            }
        }
        self.check_size()
    }

    fn name_of_code(&mut self, opcode: u8) -> Option<String> {
        let mut line = || (&mut self.input).take(200).lines().next()?.ok();
        match (opcode, &self.stack[..]) {
            (b'c' | b'i', _) => Some(format!("{}.{}", line()?, line()?)),
            (0x93, &[.., module, name]) => {
                Some(format!("{}.{}", self.data.text(module)?, self.data.text(name)?))
            }
            _ => None,
        }
    }

    #[inline]
    fn check_size(&self) -> io::Result<()> {
        if self.stack.len() + self.marks.len() > MAX_PENDING {
            return Err(io::Error::other(format!("a snapshot may nest at most {MAX_PENDING} values")));
        }
        if self.values > MAX_VALUES {
            return Err(io::Error::other(format!("a snapshot may have at most {MAX_VALUES} values")));
        }
        Ok(())
    }

    /// A little-endian number of `N` bytes.
    #[inline]
    fn number<const N: usize>(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        match self.input.fill_buf()?.first_chunk::<N>() {
            Some(chunk) => {
                bytes[..N].copy_from_slice(chunk);
                self.input.consume(N);
            }
            None => self.input.read_exact(&mut bytes[..N])?,
        }
        Ok(u64::from_le_bytes(bytes))
    }

    /// Reads a length of `N` bytes, and that many into the buffer.
    fn bytes<const N: usize>(&mut self) -> io::Result<()> {
        let length = self.number::<N>()?;
        if length > MAX_TEXT as u64 {
            return Err(io::Error::other(format!("a text in a snapshot may have at most {MAX_TEXT} bytes")));
        }
        self.buffer.resize(length as usize, 0);
        self.input.read_exact(&mut self.buffer)
    }

    fn long(&mut self) -> io::Result<Value> {
        self.bytes::<1>()?;
        let fits = self.buffer.iter().skip(7).all(|&byte| byte == 0)
            && self.buffer.last().is_none_or(|it| it >> 7 == 0);
        let number = self.buffer.iter().take(7).rfold(0, |number, &byte| number << 8 | u64::from(byte));
        Ok(if fits { Value::Number(number) } else { Value::Other })
    }

    fn text<const N: usize>(&mut self) -> io::Result<Value> {
        self.bytes::<N>()?;
        let bytes = std::mem::take(&mut self.buffer);
        let value = self.intern(&String::from_utf8_lossy(&bytes));
        self.buffer = bytes;
        Ok(value)
    }

    fn intern(&mut self, text: &str) -> Value {
        Value::Text(self.texts.get(text).copied().unwrap_or_else(|| {
            self.values += 12 + text.len() / 4;
            self.data.texts.push(text.into());
            *self.texts.entry(text.into()).or_insert(self.data.texts.len() as u32 - 1)
        }))
    }

    fn remember(&mut self, index: u64) -> io::Result<()> {
        let value = self.stack.last().ok_or_else(damaged)?.small();
        let length = self.memo.len() as u64;
        match self.memo.get_mut(index as usize) {
            Some(slot) => *slot = value,
            None if index == length => self.memo.push(value),
            None => return Err(damaged()),
        }
        self.values += 1;
        Ok(())
    }

    #[inline]
    fn recall<const N: usize>(&mut self) -> io::Result<Value> {
        let index = self.number::<N>()? as usize;
        self.memo.get(index).map(|&word| Value::from_small(word)).ok_or_else(damaged)
    }

    /// Where the last so many values start.
    fn last(&self, count: usize) -> io::Result<usize> {
        self.stack.len().checked_sub(count).ok_or_else(damaged)
    }

    /// Where the values since the last mark start.
    fn mark(&mut self) -> io::Result<usize> {
        self.marks.pop().filter(|&from| from <= self.stack.len()).ok_or_else(damaged)
    }

    fn tuple(&mut self, from: usize) -> io::Result<Value> {
        let list = self.data.lists.len();
        self.data.lists.push(0);
        self.values += 1;
        self.extend(list, from);
        Ok(Value::List(list as u32))
    }

    fn append(&mut self, from: usize) -> io::Result<()> {
        let Some(&Value::List(list)) = self.stack[..from].last() else { return Err(damaged()) };
        self.extend(list as usize, from);
        Ok(())
    }

    /// Moves the values on the stack to a list.
    fn extend(&mut self, list: usize, from: usize) {
        let (items, all) = (self.stack.drain(from..).map(Value::small), &mut self.data.contents);
        let current = &mut self.data.lists[list];
        if items.len() == 0 {
            return;
        }
        if let (own, false) = &mut all[*current as usize] {
            self.values += items.len();
            return own.extend(items);
        }
        let items: Vec<u32> = all[*current as usize].0.iter().copied().chain(items).collect();
        let is_shared = *current == 0 && items.len() < BATCH;
        if is_shared {
            let known =
                *self.contents.entry(self.contents.hasher().hash_one(&items)).or_insert(all.len() as u32);
            if all.get(known as usize).is_some_and(|(same, _)| *same == items) {
                *current = known;
                return;
            }
        }
        self.values += 8 + items.len();
        *current = all.len() as u32;
        all.push((items, is_shared));
    }

    fn set_items(&mut self, from: usize) -> io::Result<()> {
        let (Some(&Value::Dict(dict)), (pairs, [])) =
            (self.stack[..from].last(), self.stack[from..].as_chunks())
        else {
            return Err(damaged());
        };
        let (entries, (start, count)) = (&mut self.data.entries, &mut self.data.dicts[dict as usize]);
        let end = entries.len();
        // It moves to the end, where it can grow.
        entries.extend_from_within(*start as usize..(*start + *count) as usize);
        for &[key, value] in pairs {
            let Value::Text(key @ ..128) = key else { continue };
            match entries[end..].iter_mut().find(|entry| key_of(**entry) == key) {
                Some(entry) => *entry = value.entry(key),
                None if key < self.data.key_count => entries.push(value.entry(key)),
                None => {}
            }
        }
        (*start, *count) = (end as u32, (entries.len() - end) as u32);
        self.values += *count as usize;
        self.stack.truncate(from);
        Ok(())
    }
}
