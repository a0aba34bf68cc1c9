//! Live and reserved bytes over the rows of a trace.

use std::io::{self, Write};

use tenure::ByteSize;
use tenure_formats::trace::{Event, Trace};

use super::measure::Figures;
use crate::output::count;
use crate::svg::{Escaped, byte_ticks, count_ticks, heading};

const LEFT: f64 = 84.0;
const TOP: f64 = 64.0;
const WIDTH: f64 = 880.0;
const HEIGHT: f64 = 360.0;
const LIVE: &str = "#3b7dd8";
const RESERVED: &str = "#d9622b";
/// More steps than this would hide the plot.
const MOST_STEP_LINES: usize = 100;

pub fn draw(out: &mut dyn Write, name: &str, trace: &Trace, tenure: &Figures) -> io::Result<()> {
    let (reserved, peak_reserved) = (&tenure.reserved[..], tenure.peak_reserved_bytes.unwrap_or(0));
    let (rows, most) = (trace.events.len().max(1), peak_reserved.max(trace.peak_live_bytes).max(1));
    let x = |row: usize| LEFT + WIDTH * row as f64 / rows as f64;
    let y = |bytes: u64| TOP + HEIGHT * (1.0 - bytes as f64 / most as f64);
    let staircase = |samples: &[(usize, u64)]| -> String {
        let stairs = samples.iter().map(|&(row, bytes)| format!("V{:.1}H{:.1}", y(bytes), x(row)));
        [format!("M{LEFT} {}", y(0))].into_iter().chain(stairs).collect()
    };
    let (right, bottom, title) = (x(rows), y(0), Escaped(name));

    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1000 480" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(out, r#"<title>{title}</title><rect width="1000" height="480" fill="white"/>"#)?;
    writeln!(out, "{}", heading(name, LEFT))?;
    for (at, colour, label, peak) in
        [(LEFT, LIVE, "live", trace.peak_live_bytes), (LEFT + 220.0, RESERVED, "reserved", peak_reserved)]
    {
        writeln!(out, r#"<rect x="{at}" y="36" width="12" height="12" fill="{colour}"/>"#)?;
        writeln!(out, r#"<text x="{}" y="47">{label}, peak {}</text>"#, at + 18.0, ByteSize(peak))?;
    }
    for bytes in byte_ticks(most) {
        writeln!(out, r#"<path d="M{LEFT} {:.1}H{right}" stroke="gainsboro"/>"#, y(bytes))?;
        writeln!(
            out,
            r#"<text x="{}" y="{:.1}" text-anchor="end">{}</text>"#,
            LEFT - 8.0,
            y(bytes) + 4.0,
            ByteSize(bytes)
        )?;
    }
    for row in count_ticks(rows as u64) {
        writeln!(
            out,
            r#"<text x="{:.1}" y="{}" text-anchor="middle">{}</text>"#,
            x(row as usize),
            bottom + 20.0,
            count(row)
        )?;
    }
    writeln!(
        out,
        r#"<path id="live" d="{}V{bottom}" fill="{LIVE}" fill-opacity="0.75"/>"#,
        staircase(&live_at(trace, reserved))
    )?;
    writeln!(
        out,
        r#"<path id="reserved" d="{}" fill="none" stroke="{RESERVED}" stroke-width="2"/>"#,
        staircase(reserved)
    )?;
    let steps: Vec<usize> = (0..trace.events.len()).filter(|&row| trace.events[row] == Event::Step).collect();
    let shows_steps = (1..=MOST_STEP_LINES).contains(&steps.len());
    for &row in steps.iter().filter(|_| shows_steps) {
        writeln!(
            out,
            r#"<path d="M{:.1} {TOP}V{bottom}" stroke="dimgray" stroke-dasharray="2 4"/>"#,
            x(row)
        )?;
    }
    let caption = if shows_steps { "rows of the trace; dotted lines end steps" } else { "rows of the trace" };
    writeln!(
        out,
        r#"<text x="{}" y="{}" text-anchor="middle">{caption}</text></svg>"#,
        x(rows / 2),
        bottom + 42.0
    )
}

/// The most live bytes between each sampled row and the one before.
fn live_at(trace: &Trace, samples: &[(usize, u64)]) -> Vec<(usize, u64)> {
    let (mut live, mut from) = (0, 0);
    let sample = |&(row, _): &(usize, u64)| {
        let after = trace.events[std::mem::replace(&mut from, row)..row].iter().map(|event| {
            match *event {
                Event::Alloc(block) => live += trace.blocks[block as usize].size,
                Event::Free(block) => live -= trace.blocks[block as usize].size,
                Event::Step => {}
            }
            live
        });
        (row, after.max().unwrap_or(0))
    };
    samples.iter().map(sample).collect()
}
