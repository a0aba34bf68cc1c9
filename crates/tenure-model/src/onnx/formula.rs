//! Dimensions whose names are arithmetic on other names, such as `past + new` or `floor(width/2) + 1`.
//! Exporters print them with SymPy, so the syntax is Python's.

use crate::graph::Dim;

/// Longer names are taken as they are, which also limits the nesting.
const MAX_BYTES: usize = 256;

/// The size, if this is a formula, `size_of` knows all its symbols, and the result is a whole number.
pub fn evaluate(text: &str, size_of: impl Fn(&str) -> Option<Dim>) -> Option<Dim> {
    let size = parse(text, &mut |symbol| size_of(symbol).map_or(f64::NAN, |size| size as f64))?;
    // Thirds and the like are not exact in binary.
    ((size - size.round()).abs() < 1e-6 && (0.0..1e15).contains(&size)).then_some(size.round() as Dim)
}

/// The symbols in a formula. Empty for other text.
pub fn symbols(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    let parsed = parse(text, &mut |symbol| {
        found.push(symbol);
        f64::NAN
    });
    if parsed.is_some() { found } else { Vec::new() }
}

fn parse<'a>(text: &'a str, symbol: &mut dyn FnMut(&'a str) -> f64) -> Option<f64> {
    let mut parser = Parser { rest: Some(text.trim()).filter(|text| text.len() <= MAX_BYTES)?, symbol };
    parser.sum().filter(|_| parser.rest.is_empty())
}

struct Parser<'a, 'b> {
    rest: &'a str,
    /// Not a number for an unknown symbol.
    symbol: &'b mut dyn FnMut(&'a str) -> f64,
}

impl Parser<'_, '_> {
    fn take(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest.trim_start();
        true
    }

    fn sum(&mut self) -> Option<f64> {
        let mut value = self.product()?;
        loop {
            value = match () {
                () if self.take("+") => value + self.product()?,
                () if self.take("-") => value - self.product()?,
                () => return Some(value),
            }
        }
    }

    fn product(&mut self) -> Option<f64> {
        let mut value = self.power()?;
        loop {
            value = match () {
                () if self.take("*") => value * self.power()?,
                () if self.take("//") => floor(value / self.power()?),
                () if self.take("/") => value / self.power()?,
                () if self.take("%") => value.rem_euclid(self.power()?),
                () => return Some(value),
            }
        }
    }

    fn power(&mut self) -> Option<f64> {
        if self.take("-") {
            return Some(-self.power()?);
        }
        let base = self.operand()?;
        Some(if self.take("**") { libm::pow(base, self.power()?) } else { base })
    }

    fn operand(&mut self) -> Option<f64> {
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && !"_.".contains(c));
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest.trim_start();
        if !self.take("(") {
            let is_number = word.chars().next()?.is_ascii_digit();
            return if is_number { word.parse().ok() } else { Some((self.symbol)(word)) };
        }
        let mut arguments = vec![self.sum()?];
        while self.take(",") {
            arguments.push(self.sum()?);
        }
        let value = match (&*word.to_lowercase(), &arguments[..]) {
            ("" | "tofloat", &[a]) => a,
            ("floor" | "floortoint", &[a]) => floor(a),
            ("ceil" | "ceiling" | "ceiltoint", &[a]) => -floor(-a),
            ("trunctoint", &[a]) => a.trunc(),
            ("inttruediv" | "floattruediv", &[a, b]) => a / b,
            ("mod" | "pythonmod", &[a, b]) => a.rem_euclid(b),
            ("min" | "max", all) if all.iter().any(|a| a.is_nan()) => f64::NAN,
            ("min", all) => all.iter().copied().reduce(f64::min)?,
            ("max", all) => all.iter().copied().reduce(f64::max)?,
            _ => return None,
        };
        self.take(")").then_some(value)
    }
}

/// A sum of fractions may fall just short of the whole number that it stands for.
fn floor(value: f64) -> f64 {
    (value + 1e-9).floor()
}
