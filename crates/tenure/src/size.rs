use std::fmt;

const BINARY_UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/// A number of bytes, as people write it.
///
/// `KiB`, `MiB`, `GiB` and `TiB`, or their first letters, are powers of 1,024; `kB`, `MB`, `GB` and
/// `TB` are powers of 1,000.
///
/// ```
/// use tenure::ByteSize;
///
/// assert_eq!("1.5 GiB".parse::<ByteSize>()?, ByteSize(3 << 29));
/// assert_eq!(ByteSize(3 << 29).to_string(), "1.50 GiB");
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(pub u64);

pub(crate) fn parse(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected bytes, or a size such as 512MiB or 1.5GB";
    let text = text.trim().to_ascii_lowercase().replace('_', "");
    let (number, unit) =
        text.split_at(text.find(|c: char| c != '.' && !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim_start();
    let scale: u128 = match "kmgt".chars().position(|prefix| unit.starts_with(prefix)) {
        Some(power) if matches!(&unit[1..], "" | "i" | "ib") => 1024u128.pow(power as u32 + 1),
        Some(power) if &unit[1..] == "b" => 1000u128.pow(power as u32 + 1),
        None if matches!(unit, "" | "b") && !number.contains('.') => 1,
        _ => return Err(EXPECTED),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().or(Err(EXPECTED))?;
    let divisor = 10u128.checked_pow(fraction.len() as u32).ok_or(EXPECTED)?;
    digits.checked_mul(scale).and_then(|scaled| (scaled / divisor).try_into().ok()).ok_or("it is too large")
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(unit) = (self.0.max(1).ilog2() as usize / 10).checked_sub(1) else {
            return f.pad(&format!("{} B", self.0));
        };
        let value = self.0 as f64 / (1u64 << (10 * (unit + 1))) as f64;
        let decimals = if value < 10.0 { 2 } else { 1 };
        f.pad(&format!("{value:.decimals$} {}", BINARY_UNITS[unit]))
    }
}
