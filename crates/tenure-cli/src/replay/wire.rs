//! A trace on its way to a worker process.

use std::io::{self, BufWriter, Read, Write};

use tenure_formats::trace::{Event, Trace};

#[derive(Clone, Copy)]
pub struct Block {
    pub size: usize,
    pub align: usize,
    pub zeroed: bool,
    pub stream: usize,
}

pub struct Program {
    pub events: Vec<Event>,
    pub blocks: Vec<Block>,
}

impl Program {
    pub fn stream_count(&self) -> usize {
        self.blocks.iter().map(|block| block.stream + 1).max().unwrap_or(0)
    }
}

pub fn send(trace: &Trace, output: impl Write) -> io::Result<()> {
    let counts = [trace.blocks.len() as u64, trace.events.len() as u64];
    let blocks = trace.blocks.iter().flat_map(|block| {
        [block.size, u64::from(block.align) << 1 | u64::from(block.zeroed), block.stream.into()]
    });
    let events = trace.events.iter().map(|event| match *event {
        Event::Alloc(block) => u64::from(block) << 2,
        Event::Free(block) => u64::from(block) << 2 | 1,
        Event::Step => 2,
    });
    let mut output = BufWriter::new(output);
    counts
        .into_iter()
        .chain(blocks)
        .chain(events)
        .try_for_each(|word| output.write_all(&word.to_ne_bytes()))?;
    output.flush()
}

/// Each table is allocated once, so the allocator under test starts with nothing to reuse.
pub fn receive(mut input: impl Read) -> io::Result<Program> {
    let mut word = || {
        let mut bytes = [0; 8];
        input.read_exact(&mut bytes).map(|()| u64::from_ne_bytes(bytes))
    };
    let (block_count, event_count) = (word()? as usize, word()? as usize);
    let mut program = Program { events: Vec::new(), blocks: Vec::new() };
    program.blocks.try_reserve_exact(block_count)?;
    program.events.try_reserve_exact(event_count)?;
    for _ in 0..block_count {
        let (size, options) = (word()?.try_into().unwrap_or(usize::MAX), word()? as usize);
        program.blocks.push(Block {
            size,
            align: options >> 1,
            zeroed: options & 1 == 1,
            stream: word()? as usize,
        });
    }
    for _ in 0..event_count {
        let word = word()?;
        let block = (word >> 2) as u32;
        program
            .events
            .push([Event::Alloc(block), Event::Free(block), Event::Step][(word as usize & 3).min(2)]);
    }
    Ok(program)
}
