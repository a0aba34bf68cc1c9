//! What `torch.cuda.memory._dump_snapshot` writes: for each device a ring of its latest events, and its
//! segments and their blocks at the end.

use std::collections::BTreeMap;
use std::io::BufRead;

use foldhash::HashMap;
use tenure_formats::trace::{self, Event, Trace};
use tenure_profile::{
    Change, Frame, FrameId, FrameKind, Invalid, MAX_LIVE_BYTES, Place, Process, Record, Refusal, StackId,
    Stacks,
};

use super::pickle::{Data, Value};
use crate::job::{Job, Kind};

/// In the order of [`KEYS`].
#[derive(Clone, Copy)]
enum Key {
    Segments,
    DeviceTraces,
    Device,
    Address,
    TotalSize,
    Stream,
    Blocks,
    Size,
    RequestedSize,
    State,
    Frames,
    Action,
    Addr,
    Time,
    Filename,
    Line,
    Name,
}

#[rustfmt::skip]
const KEYS: [&str; 17] = [
    "segments", "device_traces", "device", "address", "total_size", "stream", "blocks", "size", "requested_size",
    "state", "frames", "action", "addr", "time_us", "filename", "line", "name",
];

pub struct Snapshot {
    stacks: Stacks,
    devices: BTreeMap<u8, Device>,
}

#[derive(Default)]
struct Device {
    blocks: Vec<Block>,
    /// The blocks that were live before the first event.
    older: Vec<u32>,
    /// Each with its time, if the snapshot has times.
    events: Vec<(Event, Option<std::num::NonZeroU64>)>,
    peak_reserved_bytes: u64,
    refusal: Option<(StackId, u64)>,
}

#[derive(Clone, Copy)]
struct Block {
    size: u64,
    stack: StackId,
    stream: u32,
}

impl Snapshot {
    pub fn read(input: impl BufRead) -> Result<Self, String> {
        let (data, root) = Data::read(input, &KEYS)?;
        let (stacks, frames, nodes, known, streams) = Default::default();
        let mut reader = Reader { data: &data, stacks, frames, nodes, known, streams, visits: 0 };
        // `torch.cuda.memory_snapshot` gives the segments alone.
        let is_segment = |item| reader.get(item, Key::Blocks).is_some();
        let bare = Some(root).filter(|&root| data.items(root).next().is_some_and(is_segment));
        let Some(segments @ Value::List(_)) = reader.get(root, Key::Segments).or(bare) else {
            return Err("this pickle is not a PyTorch CUDA snapshot: it has no list of segments".to_owned());
        };
        let mut parts: BTreeMap<u64, (Vec<Value>, Option<Value>)> = BTreeMap::new();
        for segment in data.items(segments) {
            parts.entry(reader.number(segment, Key::Device).unwrap_or(0)).or_default().0.push(segment);
        }
        let traces = (0..).zip(reader.list(root, Key::DeviceTraces));
        for (device, events) in traces.filter(|&(_, events)| data.items(events).len() > 0).take(257) {
            parts.entry(device).or_default().1 = Some(events);
        }
        let mut devices = BTreeMap::new();
        for (number, (segments, events)) in parts {
            let number = number.try_into().or(Err("a snapshot may have at most 256 devices"))?;
            devices.insert(number, reader.device(&segments, events.unwrap_or(Value::Other))?);
        }
        Ok(Self { stacks: reader.stacks, devices })
    }

    pub fn into_job(self, file: String) -> Result<Job, Invalid> {
        let mut process = Process { stacks: self.stacks, ..Process::default() };
        let times = self.devices.values().flat_map(|device| &device.events).map(|(_, time)| *time);
        // If any event lacks a time, the least is `None`.
        let start = times.min().flatten();
        for (&number, device) in &self.devices {
            let (place, end) = (Place::Device(number), std::mem::take(&mut process.time));
            for (event, time) in device.all_events() {
                let (block, sign) = match event {
                    Event::Alloc(block) => (device.blocks[block as usize], 1),
                    Event::Free(block) => (device.blocks[block as usize], -1),
                    Event::Step => continue,
                };
                let delay = start.map_or(1, |start| time.saturating_sub(start.get() + process.time));
                let bytes = block.size as i64 * i64::from(sign);
                process.apply(&Record::Change(
                    delay,
                    Change { place, stack: block.stack, bytes, blocks: sign },
                ))?;
            }
            process.time = process.time.max(end);
            process.apply(&Record::Reserved(place, device.peak_reserved_bytes))?;
            process.refusal =
                device.refusal.map(|(stack, bytes)| Refusal { place, stack, bytes }).or(process.refusal);
        }
        Ok(Job::single(file, Kind::Snapshot, start.is_some(), process))
    }

    /// The trace of the device with the highest peak, and the most that PyTorch held there.
    pub fn into_trace(self) -> (Trace, u64) {
        let traced = |device: Device| (device.trace(), device.peak_reserved_bytes);
        let highest =
            self.devices.into_values().rev().map(traced).max_by_key(|(trace, _)| trace.peak_live_bytes);
        highest.unwrap_or_else(|| traced(Device::default()))
    }
}

impl Device {
    /// The older blocks first, at time 0.
    fn all_events(&self) -> impl Iterator<Item = (Event, u64)> {
        let events = self.events.iter().map(|&(event, time)| (event, time.map_or(0, |time| time.get())));
        self.older.iter().map(|&block| (Event::Alloc(block), 0)).chain(events)
    }

    fn trace(&self) -> Trace {
        let (mut trace, mut numbers, mut live) = (Trace::default(), vec![0; self.blocks.len()], 0u64);
        for (line, (event, _)) in (1..).zip(self.all_events()) {
            match event {
                Event::Alloc(block) => {
                    let (Block { size, stream, .. }, number) =
                        (self.blocks[block as usize], trace.blocks.len() as u32);
                    let id = number.to_string().into();
                    trace.blocks.push(trace::Block { id, size, align: 1, zeroed: false, stream, line });
                    trace.events.push(Event::Alloc(number));
                    (numbers[block as usize], live) = (number, live.saturating_add(size));
                    trace.peak_live_bytes = trace.peak_live_bytes.max(live);
                }
                Event::Free(block) => {
                    trace.events.push(Event::Free(numbers[block as usize]));
                    live = live.saturating_sub(self.blocks[block as usize].size);
                }
                Event::Step => {}
            }
        }
        trace
    }
}

struct Reader<'a> {
    data: &'a Data,
    stacks: Stacks,
    frames: HashMap<Frame, FrameId>,
    nodes: HashMap<(StackId, FrameId), StackId>,
    /// The stack of each list of frames, and the frame of each dictionary in one.
    known: (HashMap<u32, StackId>, HashMap<Value, Option<FrameId>>),
    streams: HashMap<u64, u32>,
    visits: usize,
}

impl<'a> Reader<'a> {
    fn device(&mut self, segments: &[Value], events: Value) -> Result<Device, String> {
        let (mut device, mut live) = (Device::default(), HashMap::<u64, u32>::default());
        // Reserved bytes, less those at the start.
        let (mut reserved, mut most_reserved) = (0i128, 0i128);
        for event in self.data.items(events) {
            self.visit()?;
            let time = self.number(event, Key::Time).and_then(std::num::NonZeroU64::new);
            match self.text(event, Key::Action).ok_or("an event of the snapshot has no action")? {
                "alloc" => {
                    let block = device.blocks.len() as u32;
                    let stack = self.stack(event, "")?;
                    device.blocks.push(self.block(event, self.size(event, Key::Size)?, stack)?);
                    let unfreed = live.insert(self.required(event, Key::Addr)?, block);
                    let events = unfreed.map(Event::Free).into_iter().chain([Event::Alloc(block)]);
                    device.events.extend(events.map(|event| (event, time)));
                }
                "free_completed" => {
                    let block = match live.remove(&self.required(event, Key::Addr)?) {
                        Some(block) => block,
                        None => {
                            self.add_older(&mut device, event, Value::Other, self.size(event, Key::Size)?)?
                        }
                    };
                    device.events.push((Event::Free(block), time));
                }
                "segment_alloc" | "segment_map" => reserved += i128::from(self.size(event, Key::Size)?),
                "segment_free" | "segment_unmap" => reserved -= i128::from(self.size(event, Key::Size)?),
                "oom" => device.refusal = Some((self.stack(event, "")?, self.required(event, Key::Size)?)),
                _ => {}
            }
            most_reserved = most_reserved.max(reserved);
        }
        for &segment in segments {
            self.visit()?;
            most_reserved += i128::from(self.size(segment, Key::TotalSize).unwrap_or(0));
            let mut next = self.number(segment, Key::Address).unwrap_or(0);
            for block in self.list(segment, Key::Blocks) {
                self.visit()?;
                let address = self.number(block, Key::Address).unwrap_or(next);
                next = address.saturating_add(self.number(block, Key::Size).unwrap_or(0));
                if self.text(block, Key::State) != Some("inactive") && !live.contains_key(&address) {
                    let size =
                        self.size(block, Key::RequestedSize).or_else(|_| self.size(block, Key::Size))?;
                    self.add_older(&mut device, segment, block, size)?;
                }
            }
        }
        device.peak_reserved_bytes = (most_reserved - reserved).clamp(0, u64::MAX.into()) as u64;
        Ok(device)
    }

    /// `owner` has the block's stream, and `origin` its frames.
    fn add_older(
        &mut self,
        device: &mut Device,
        owner: Value,
        origin: Value,
        size: u64,
    ) -> Result<u32, String> {
        let (number, stack) =
            (device.blocks.len() as u32, self.stack(origin, "allocated before the recording")?);
        device.blocks.push(self.block(owner, size, stack)?);
        device.older.push(number);
        Ok(number)
    }

    fn block(&mut self, owner: Value, size: u64, stack: StackId) -> Result<Block, String> {
        let (handle, next) = (self.number(owner, Key::Stream).unwrap_or(0), self.streams.len());
        if next > trace::MAX_STREAMS {
            return Err(format!("a snapshot may have at most {} streams", trace::MAX_STREAMS));
        }
        Ok(Block { size, stack, stream: *self.streams.entry(handle).or_insert(next as u32) })
    }

    /// A pickle can name one list many times over, so that a small file seems to hold billions of events.
    fn visit(&mut self) -> Result<(), &'static str> {
        self.visits += 1;
        if self.visits > 4 * self.data.dict_count() + 1000 {
            Err("the snapshot repeats its own parts")
        } else {
            Ok(())
        }
    }

    /// The stack of a dictionary's frames, or else a heading.
    fn stack(&mut self, owner: Value, heading: &str) -> Result<StackId, String> {
        let (data, list) = (self.data, self.get(owner, Key::Frames).unwrap_or(Value::Other));
        let stack = match self.known.0.get(&data.identity(list)) {
            Some(&known) => known,
            None => {
                let mut stack = 0;
                for item in data.items(list).take(Stacks::MAX_DEPTH).rev() {
                    if let Some(frame) = self.frame(item)? {
                        stack = self.node(stack, frame)?;
                    }
                }
                *self.known.0.entry(data.identity(list)).or_insert(stack)
            }
        };
        if stack != 0 || heading.is_empty() {
            return Ok(stack);
        }
        let frame = self.define(Frame::marker(FrameKind::Label, heading))?;
        self.node(0, frame)
    }

    /// Of the frames of C++, only those of a backward pass and its node are kept.
    fn frame(&mut self, item: Value) -> Result<Option<FrameId>, String> {
        if let Some(&known) = self.known.1.get(&item) {
            return Ok(known);
        }
        let [file, name] = [Key::Filename, Key::Name].map(|key| self.text(item, key).unwrap_or(""));
        let node =
            name.strip_prefix("torch::autograd::generated::").and_then(|name| name.split_once("::apply("));
        let frame = match node {
            Some((node, _)) => Some(Frame::marker(FrameKind::Label, node)),
            None if name.starts_with("torch::autograd::Engine::evaluate_function(") => {
                Some(Frame::marker(FrameKind::Backward, "backward"))
            }
            None if file.ends_with(".py")
                || file.starts_with('<') && !matches!(file, "<invalid>" | "<unwind unsupported>") =>
            {
                let line = self.number(item, Key::Line).and_then(|line| line.try_into().ok());
                Some(Frame::python(name, file, line.unwrap_or(0)))
            }
            None => None,
        };
        let frame = frame.map(|frame| self.define(frame)).transpose()?;
        // Some versions make a dictionary for each use of a frame.
        if self.known.1.len() < Stacks::MAX_FRAMES {
            self.known.1.insert(item, frame);
        }
        Ok(frame)
    }

    fn define(&mut self, frame: Frame) -> Result<FrameId, String> {
        if let Some(&known) = self.frames.get(&frame) {
            return Ok(known);
        }
        let id = self.stacks.add_frame(frame.clone()).map_err(|error| error.to_string())?;
        Ok(*self.frames.entry(frame).or_insert(id))
    }

    fn node(&mut self, caller: StackId, frame: FrameId) -> Result<StackId, String> {
        if let Some(&known) = self.nodes.get(&(caller, frame)) {
            return Ok(known);
        }
        let id = self.stacks.add_stack(caller, frame).map_err(|error| error.to_string())?;
        Ok(*self.nodes.entry((caller, frame)).or_insert(id))
    }

    fn get(&self, dict: Value, key: Key) -> Option<Value> {
        self.data.get(dict, key as u32)
    }

    fn number(&self, dict: Value, key: Key) -> Option<u64> {
        if let Value::Number(number) = self.get(dict, key)? { Some(number) } else { None }
    }

    fn text(&self, dict: Value, key: Key) -> Option<&'a str> {
        self.data.text(self.get(dict, key)?)
    }

    fn list(&self, dict: Value, key: Key) -> impl Iterator<Item = Value> + use<'a> {
        self.data.items(self.get(dict, key).unwrap_or(Value::Other))
    }

    fn required(&self, dict: Value, key: Key) -> Result<u64, String> {
        self.number(dict, key)
            .ok_or_else(|| format!("an entry of the snapshot has no valid {}", KEYS[key as usize]))
    }

    fn size(&self, dict: Value, key: Key) -> Result<u64, String> {
        let size = self.required(dict, key)?;
        if size > MAX_LIVE_BYTES { Err(format!("the size {size} is more than 256 TiB")) } else { Ok(size) }
    }
}
