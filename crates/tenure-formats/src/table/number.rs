//! Whole numbers as spreadsheets spell them.

const GROUPING: [char; 8] = [',', '.', ' ', '_', '\'', '\u{2019}', '\u{a0}', '\u{202f}'];

/// Reads a whole number, or says what is wrong with it, in words that follow the text.
///
/// `decimal_comma` says that the file may come from a locale where `1,024` is a fraction.
pub(super) fn parse(text: &str, decimal_comma: bool) -> Result<i128, &'static str> {
    if let Ok(plain) = text.parse::<i64>() {
        return Ok(plain.into());
    }
    // A spreadsheet that saves no UTF-8 writes these two marks as single bytes.
    let text = text.replace("\u{fffd}A0", " ").replace("\u{fffd}92", "'");
    let text = text.trim();
    let (sign, digits) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(digits) => (-1, digits),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    if digits.contains(['e', 'E']) && digits.replace(',', ".").parse::<f64>().is_ok() {
        return Err("may have been rounded by a spreadsheet; write all of its digits");
    }
    let digits = without_zero_fraction(digits);
    let groups: Vec<&str> = digits.split(GROUPING).collect();
    let is_digits = |group: &&str| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit());
    let mut marks = digits.matches(GROUPING);
    let mark = marks.next();
    let grouped = groups[0].len() <= 3 && groups[1..].iter().all(|group| group.len() == 3);
    if !groups.iter().all(is_digits) || mark.is_some() && !(grouped && marks.all(|next| Some(next) == mark)) {
        return Err("is not a whole number");
    }
    let could_be_fraction = mark == Some(".") || mark == Some(",") && decimal_comma;
    if groups.len() == 2 && could_be_fraction && text.ends_with(digits) {
        return Err("could be a fraction or thousands; write it without a separator");
    }
    groups.concat().parse::<i128>().map(|value| sign * value).map_err(|_| "is too large")
}

/// Drops `.0` or `,00`. Three zeros may be thousands, and stay.
fn without_zero_fraction(digits: &str) -> &str {
    match digits.rsplit_once(['.', ',']) {
        Some((whole, zeros)) if zeros.len() != 3 && zeros.bytes().all(|byte| byte == b'0') => whole,
        _ => digits,
    }
}
