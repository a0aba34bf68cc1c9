//! What the pictures share.

use std::fmt;

/// Users' text, as the content of an element or attribute.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' | '\t' | '\n' | '\r' => write!(f, "&#{};", u32::from(character)),
            // XML has no way to write these.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => f.write_str("\u{fffd}"),
            _ => write!(f, "{character}"),
        })
    }
}

/// A file's name as a heading. A long path keeps its end, which says the most.
pub fn heading(name: &str, left: f64) -> String {
    const FITS: usize = 80;
    let start = name.char_indices().nth_back(FITS).map_or(0, |(start, _)| start);
    let (cut, end) = (if start > 0 { "…" } else { "" }, Escaped(&name[start..]));
    format!(r#"<text x="{left}" y="24" font-size="16" font-weight="bold">{cut}{end}</text>"#)
}

/// From 0 up to `most`, a few round numbers of bytes.
pub fn byte_ticks(most: u64) -> impl Iterator<Item = u64> {
    let step = (most / 8 + 1).next_power_of_two();
    (0..=most / step).map(move |index| index * step)
}

/// From 0 up to `most`, a few round numbers.
pub fn count_ticks(most: u64) -> impl Iterator<Item = u64> {
    let power = 10u64.pow((most / 8).max(1).ilog10());
    let step = [1, 2, 5, 10]
        .map(|factor| factor * power)
        .into_iter()
        .find(|step| most / step <= 8)
        .unwrap_or(10 * power);
    (0..=most / step).map(move |index| index * step)
}
