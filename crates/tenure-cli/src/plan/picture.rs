//! A plan as time against address.

use std::io::{self, Write};
use std::ops::Range;

use tenure::ByteSize;
use tenure::plan::{Plan, Problem, Usage};

use super::density::{Density, Rectangle};
use crate::output::count;
use crate::svg::{Escaped, byte_ticks, count_ticks, heading};

const LEFT: f64 = 84.0;
const TOP: f64 = 64.0;
const WIDTH: f64 = 1080.0;
const HEIGHT: f64 = 560.0;
/// A browser stays quick with this many shapes. The smaller buffers become shading.
const MOST_SHAPES: usize = 6000;
/// The least distance between two operators' names.
const LABEL_PITCH: f64 = 10.0;
const LONGEST_LABEL: usize = 26;
const STYLE: &str = "path.b{stroke:white;stroke-width:.4}path.b:hover,path.t:hover{fill:black}path.s{fill:white;\
    fill-opacity:.15;stroke:black;stroke-width:.5;stroke-dasharray:2 2}.line{fill:none;pointer-events:none}";
const COLOURS: [&str; 8] =
    ["#3b7dd8", "#e08a3c", "#4ca36b", "#9a6fd0", "#d4b33a", "#3fb0bf", "#d8709f", "#8a9a5b"];

struct Picture<'a> {
    problem: &'a Problem,
    lifetimes: &'a [Range<i64>],
    plan: &'a Plan,
    times: Range<i64>,
}

/// `operators` name the times of a model's plan.
pub fn draw(
    out: &mut dyn Write,
    name: &str,
    problem: &Problem,
    lifetimes: &[Range<i64>],
    plan: &Plan,
    usage: &Usage,
    operators: &[(usize, String)],
) -> io::Result<()> {
    let times =
        lifetimes.iter().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..1);
    let picture = Picture { problem, lifetimes, plan, times };
    let (mut shapes, shaded) = picture.split_by_area();
    let below = if operators.is_empty() { 56.0 } else { 210.0 };
    let (title, width, height) = (Escaped(name), LEFT + WIDTH + 36.0, TOP + HEIGHT + below);
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(
        out,
        r#"<title>{title}</title><style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>"#
    )?;
    writeln!(out, "{}", heading(name, LEFT))?;
    writeln!(out, r#"<text x="{LEFT}" y="46">{}</text>"#, picture.caption(shaded.len()))?;
    writeln!(out, r#"<g transform="translate({LEFT} {TOP})">"#)?;
    picture.axes(out)?;
    match operators {
        [] => writeln!(
            out,
            r#"<text x="{}" y="{}" text-anchor="middle">time</text>"#,
            WIDTH / 2.0,
            HEIGHT + 42.0
        )?,
        _ => picture.operators(out, operators, usage.peak_time)?,
    }

    let mut density = Density::new(WIDTH, HEIGHT);
    shaded.iter().for_each(|&index| picture.pieces(index).for_each(|piece| density.add(index, piece)));
    density.draw(out, |index| picture.describe(index))?;
    // Sub-buffers go on top of their parents.
    shapes.sort_by_key(|&index| problem.buffers()[index].parent().is_some());
    shapes.iter().try_for_each(|&index| picture.shape(out, index))?;

    let (bound, peak) = (picture.y(plan.lower_bound()), picture.x(usage.peak_time));
    writeln!(
        out,
        r#"<path class="line" d="M0 {bound:.1}H{WIDTH}" stroke="crimson" stroke-dasharray="6 4"/>"#
    )?;
    writeln!(
        out,
        r#"<path d="M{peak:.1} -1l-5 -9h10z" fill="crimson"><title>the peak, at time {}</title></path>"#,
        usage.peak_time
    )?;
    writeln!(out, "</g></svg>")
}

impl Picture<'_> {
    fn x(&self, time: i64) -> f64 {
        WIDTH * time.abs_diff(self.times.start) as f64 / self.times.end.abs_diff(self.times.start) as f64
    }

    fn y(&self, address: u64) -> f64 {
        HEIGHT * (1.0 - address as f64 / self.plan.arena_bytes().max(1) as f64)
    }

    /// The rectangles that a buffer fills: one, unless it has gaps.
    fn pieces(&self, index: usize) -> impl Iterator<Item = Rectangle> {
        let (buffer, offset) = (&self.problem.buffers()[index], self.plan.offsets()[index]);
        let (gaps, lifetime) = (buffer.gaps(), &self.lifetimes[index]);
        let starts = [lifetime.start].into_iter().chain(gaps.iter().map(|gap| gap.time().end));
        let ends = gaps.iter().map(|gap| gap.time().start).chain([lifetime.end]);
        let whole = starts.zip(ends).map(|(start, end)| (start..end, 0..buffer.size()));
        let all = whole.chain(gaps.iter().map(|gap| (gap.time(), gap.used())));
        all.filter(|(time, bytes)| !time.is_empty() && !bytes.is_empty()).map(move |(time, bytes)| {
            Rectangle {
                x: self.x(time.start)..self.x(time.end),
                y: self.y(offset + bytes.end)..self.y(offset + bytes.start),
            }
        })
    }

    /// The buffers to draw one by one, largest first, and the outermost ones of the rest.
    fn split_by_area(&self) -> (Vec<usize>, Vec<usize>) {
        let area = |index| (self.pieces(index).map(|piece| piece.area()).sum::<f64>(), index);
        let mut areas: Vec<_> = (0..self.lifetimes.len()).map(area).collect();
        areas.sort_by(|a, b| b.0.total_cmp(&a.0));
        let visible = if areas.len() > MOST_SHAPES {
            areas.partition_point(|&(area, _)| area >= 2.0)
        } else {
            areas.len()
        };
        let mut shapes: Vec<_> = areas.into_iter().map(|(_, index)| index).collect();
        let mut shaded = shapes.split_off(visible.min(MOST_SHAPES));
        shaded.retain(|&index| self.problem.buffers()[index].parent().is_none());
        (shapes, shaded)
    }

    fn caption(&self, shaded: usize) -> String {
        let (buffers, arena) = (count(self.lifetimes.len() as u64), ByteSize(self.plan.arena_bytes()));
        let shading = if shaded > 0 {
            format!(" The {} smallest are grey.", count(shaded as u64))
        } else {
            String::new()
        };
        format!(
            "{buffers} buffers in {arena}.{shading} The dashed line is the lower bound, {}, and the arrow marks the peak. \
             Hover for names.",
            ByteSize(self.plan.lower_bound())
        )
    }

    fn axes(&self, out: &mut dyn Write) -> io::Result<()> {
        for bytes in byte_ticks(self.plan.arena_bytes()) {
            let (y, label) = (self.y(bytes), ByteSize(bytes));
            writeln!(out, r#"<path d="M-4 {y:.1}H{WIDTH}" stroke="gainsboro"/>"#)?;
            writeln!(out, r#"<text x="-8" y="{:.1}" text-anchor="end">{label}</text>"#, y + 4.0)?;
        }
        for elapsed in count_ticks(self.times.end.abs_diff(self.times.start)) {
            let time = self.times.start.wrapping_add_unsigned(elapsed);
            let x = self.x(time);
            writeln!(out, r#"<path d="M{x:.1} {HEIGHT}v5" stroke="gray"/>"#)?;
            writeln!(out, r#"<text x="{x:.1}" y="{}" text-anchor="middle">{time}</text>"#, HEIGHT + 20.0)?;
        }
        Ok(())
    }

    /// Writes the peak's operator under the axis, and as many of the others as have room.
    fn operators(&self, out: &mut dyn Write, operators: &[(usize, String)], peak: i64) -> io::Result<()> {
        let middle = |time: i64| self.x(time).midpoint(self.x(time + 1));
        let mut free_from = 0.0;
        for (time, label) in operators.iter().map(|(step, label)| (*step as i64, label)) {
            let x = middle(time);
            let has_room = x >= free_from && (x - middle(peak)).abs() >= LABEL_PITCH;
            if self.times.contains(&time) && (time == peak || has_room) {
                free_from = x + LABEL_PITCH;
                let mut short: String = label.chars().take(LONGEST_LABEL).collect();
                short.extend((short.len() < label.len()).then_some('…'));
                writeln!(
                    out,
                    r#"<text transform="translate({:.1} {}) rotate(-90)" text-anchor="end" font-size="10" fill="{}">{}<title>{}</title></text>"#,
                    x + 3.5,
                    HEIGHT + 28.0,
                    if time == peak { "crimson" } else { "black" },
                    Escaped(&short),
                    Escaped(label),
                )?;
            }
        }
        Ok(())
    }

    fn shape(&self, out: &mut dyn Write, index: usize) -> io::Result<()> {
        // An outline would hide a thin buffer.
        let thin = self.pieces(index).any(|Rectangle { x, y }| (x.end - x.start).min(y.end - y.start) < 2.0);
        let class = match self.problem.buffers()[index].parent() {
            Some(_) => "s",
            None if thin => "t",
            None => "b",
        };
        write!(out, r#"<path class="{class}" fill="{}" d=""#, COLOURS[index % COLOURS.len()])?;
        for Rectangle { x, y } in self.pieces(index) {
            write!(out, "M{:.2} {:.2}H{:.2}V{:.2}H{:.2}z", x.start, y.start, x.end, y.end, x.start)?;
        }
        writeln!(out, r#""><title>{}</title></path>"#, Escaped(&self.describe(index)))
    }

    fn describe(&self, index: usize) -> String {
        let (buffer, Range { start, end }) = (&self.problem.buffers()[index], &self.lifetimes[index]);
        let (size, offset) = (count(buffer.size()), count(self.plan.offsets()[index]));
        format!("{}\n{size} bytes at offset {offset}\nfrom time {start} to {end}", buffer.name())
    }
}
