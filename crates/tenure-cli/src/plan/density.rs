//! Buffers too small to draw one by one, as shades of grey: the darker, the fuller.

use std::io::{self, Write};
use std::ops::Range;

use crate::svg::Escaped;

/// The side of a shaded square, in pixels.
const CELL: usize = 2;
/// The side of a square that names its largest buffer on hover.
const PATCH: usize = 20;
/// Each shade, and the share of a cell above which it applies. The first shows even one buffer, so
/// that brief peaks stay visible.
const SHADES: [(f32, &str); 5] =
    [(0.0, "#d5d9de"), (0.1, "#b9bfc7"), (0.3, "#9aa2ad"), (0.55, "#7b8593"), (0.8, "#5d6877")];

/// In pixels.
pub struct Rectangle {
    pub x: Range<f64>,
    pub y: Range<f64>,
}

impl Rectangle {
    pub fn area(&self) -> f64 {
        (self.x.end - self.x.start) * (self.y.end - self.y.start)
    }
}

struct Grid<T> {
    side: usize,
    rows: Vec<Vec<T>>,
}

impl<T: Clone + Default> Grid<T> {
    fn new(side: usize, width: f64, height: f64) -> Self {
        Self { side, rows: vec![vec![T::default(); width as usize / side]; height as usize / side] }
    }

    /// Visits each square that a rectangle touches, with the share of it that is covered.
    fn cover(&mut self, rectangle: &Rectangle, mut visit: impl FnMut(&mut T, f32)) {
        let side = self.side as f64;
        let shares = |pixels: &Range<f64>, squares: usize| {
            let (start, end) = (pixels.start / side, pixels.end / side);
            let share = move |at: usize| (at, (end.min(at as f64 + 1.0) - start.max(at as f64)) as f32);
            (start as usize..squares.min(end.ceil() as usize)).map(share)
        };
        for (row, height) in shares(&rectangle.y, self.rows.len()) {
            for (column, width) in shares(&rectangle.x, self.rows[row].len()) {
                visit(&mut self.rows[row][column], width * height);
            }
        }
    }
}

pub struct Density {
    fullness: Grid<f32>,
    /// How many buffers touch each patch, and the first that did.
    patches: Grid<(u64, usize)>,
}

impl Density {
    /// The picture's size is in pixels.
    pub fn new(width: f64, height: f64) -> Self {
        Self { fullness: Grid::new(CELL, width, height), patches: Grid::new(PATCH, width, height) }
    }

    /// Add the largest buffers first.
    pub fn add(&mut self, buffer: usize, piece: Rectangle) {
        self.fullness.cover(&piece, |fullness, share| *fullness += share);
        self.patches.cover(&piece, |(count, first), _| {
            *first = if *count == 0 { buffer } else { *first };
            *count += 1;
        });
    }

    pub fn draw(&self, out: &mut dyn Write, describe: impl Fn(usize) -> String) -> io::Result<()> {
        for (least, colour) in SHADES {
            write!(out, r#"<path fill="{colour}" shape-rendering="crispEdges" d=""#)?;
            for (row, cells) in self.fullness.rows.iter().enumerate() {
                let mut column = 0;
                for run in cells.chunk_by(|a, b| (*a > least) == (*b > least)) {
                    if run[0] > least {
                        write!(out, "M{} {}h{}v{CELL}h-{2}z", column * CELL, row * CELL, run.len() * CELL)?;
                    }
                    column += run.len();
                }
            }
            writeln!(out, r#""/>"#)?;
        }
        for (row, patches) in self.patches.rows.iter().enumerate() {
            for (column, &(count, first)) in patches.iter().enumerate().filter(|(_, patch)| patch.0 > 0) {
                let (x, y, largest) = (column * PATCH, row * PATCH, describe(first));
                write!(out, r#"<rect x="{x}" y="{y}" width="{PATCH}" height="{PATCH}" fill-opacity="0">"#)?;
                writeln!(out, "<title>the largest of {count} here: {}</title></rect>", Escaped(&largest))?;
            }
        }
        Ok(())
    }
}
