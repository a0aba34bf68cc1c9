//! The pictures: memory at each operator, and the cost of each size.

use std::io::{self, Write};

use tenure::ByteSize;
use tenure_model::{FitReport, Tradeoff};

use crate::svg::{Escaped, byte_ticks, count_ticks, heading};

const LEFT: f64 = 84.0;
const TOP: f64 = 64.0;
const WIDTH: f64 = 840.0;
const HEIGHT: f64 = 340.0;
const BOTTOM: f64 = TOP + HEIGHT;
const BEFORE: &str = "#c9d1d9";
const AFTER: &str = "#1f6feb";

/// An axis: its title, its largest value, and its marks.
struct Axis(&'static str, u64, Vec<(u64, String)>);

impl Axis {
    fn bytes(title: &'static str, most: u64) -> Self {
        Self(title, most, byte_ticks(most).map(|tick| (tick, ByteSize(tick).to_string())).collect())
    }

    fn counts(title: &'static str, most: u64, unit: &str) -> Self {
        Self(title, most, count_ticks(most).map(|tick| (tick, format!("{tick}{unit}"))).collect())
    }

    fn share(&self, value: f64) -> f64 {
        value / self.1.max(1) as f64
    }
}

/// Writes the heading and the axes, and leaves the picture open.
fn frame(out: &mut dyn Write, name: &str, x: &Axis, y: &Axis) -> io::Result<()> {
    let (width, height, right) = (LEFT + WIDTH + 36.0, BOTTOM + 52.0, LEFT + WIDTH);
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>{}"#, heading(name, LEFT))?;
    for (tick, label) in &y.2 {
        let at = BOTTOM - HEIGHT * y.share(*tick as f64);
        writeln!(out, r##"<path d="M{LEFT} {at:.1}H{right}" stroke="#e5e5e5"/>"##)?;
        writeln!(out, r#"<text x="{}" y="{:.1}" text-anchor="end">{label}</text>"#, LEFT - 8.0, at + 4.0)?;
    }
    for (tick, label) in &x.2 {
        let at = LEFT + WIDTH * x.share(*tick as f64);
        writeln!(out, r#"<text x="{at:.1}" y="{}" text-anchor="middle">{label}</text>"#, BOTTOM + 18.0)?;
    }
    writeln!(
        out,
        r#"<text x="{}" y="{}" text-anchor="middle">{}</text>"#,
        LEFT + WIDTH / 2.0,
        BOTTOM + 40.0,
        x.0
    )?;
    writeln!(out, r#"<text x="{LEFT}" y="48">{}</text>"#, y.0)
}

pub fn loads(out: &mut dyn Write, name: &str, report: &FitReport) -> io::Result<()> {
    let most = report.operators.iter().map(|it| it.bytes.max(it.original_bytes)).max().unwrap_or(0);
    let x = Axis::counts("operator", report.operators.len() as u64, "");
    let y = Axis::bytes("Live tensors: grey before, blue after", most);
    frame(out, name, &x, &y)?;
    for (index, load) in report.operators.iter().enumerate() {
        let (before, after) = (ByteSize(load.original_bytes), ByteSize(load.bytes));
        write!(
            out,
            r#"<g shape-rendering="crispEdges"><title>{}: {before}, then {after}</title>"#,
            Escaped(&load.operator)
        )?;
        for (ByteSize(bytes), colour, opacity) in [(before, BEFORE, 1.0), (after, AFTER, 0.7)] {
            let (left, height) = (LEFT + WIDTH * x.share(index as f64), HEIGHT * y.share(bytes as f64));
            let size = format!(r#"width="{:.2}" height="{height:.1}""#, WIDTH * x.share(1.0));
            write!(
                out,
                r#"<rect x="{left:.2}" y="{:.1}" {size} fill="{colour}" opacity="{opacity}"/>"#,
                BOTTOM - height
            )?;
        }
        writeln!(out, "</g>")?;
    }
    writeln!(out, "</svg>")
}

pub fn tradeoffs(out: &mut dyn Write, name: &str, tradeoffs: &[Tradeoff]) -> io::Result<()> {
    let extra = |it: &Tradeoff| 100.0 * (it.time_ratio - 1.0);
    let x = Axis::bytes("memory", tradeoffs.first().map_or(0, |whole| whole.ram_bytes));
    let y = Axis::counts(
        "Extra time, estimated",
        tradeoffs.iter().map(extra).fold(1.0, f64::max).ceil() as u64,
        "%",
    );
    frame(out, name, &x, &y)?;
    let place =
        |it: &Tradeoff| (LEFT + WIDTH * x.share(it.ram_bytes as f64), BOTTOM - HEIGHT * y.share(extra(it)));
    let points: String = tradeoffs.iter().map(place).map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
    writeln!(out, r#"<polyline points="{points}" fill="none" stroke="{AFTER}" stroke-width="2"/>"#)?;
    for it in tradeoffs {
        let ((x, y), title) =
            (place(it), format!("{}, {:.2} x the time", ByteSize(it.ram_bytes), it.time_ratio));
        writeln!(
            out,
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="4" fill="{AFTER}"><title>{title}</title></circle>"#
        )?;
    }
    writeln!(out, "</svg>")
}
