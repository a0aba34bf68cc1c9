//! Settings as text: sizes, and the environment variables that configure a pool.

use std::ffi::OsString;
use std::str::FromStr;
use std::time::Duration;

use crate::{ByteSize, Error, Place, PoolBuilder, Result, size};

const PREFIX: &str = "TENURE_";
const NAMES: [&str; 8] = [
    "TENURE_LIMIT",
    "TENURE_CACHE_LIMIT",
    "TENURE_DEVICE_LIMIT",
    "TENURE_PINNED_LIMIT",
    "TENURE_DECAY",
    "TENURE_HUGE_PAGES",
    "TENURE_RAM",
    "TENURE_SPILL_DIR",
];
/// The Python package reads these. Their spelling is checked here with the rest.
const PYTHON_NAMES: [&str; 5] =
    ["TENURE_INSTALL", "TENURE_REPORT", "TENURE_PROFILE", "TENURE_TRACE", "TENURE_CUDA"];

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        size::parse(text).map(Self).map_err(|reason| Error::setting("size", text, reason))
    }
}

fn apply(
    mut builder: PoolBuilder,
    variables: impl Iterator<Item = (OsString, OsString)>,
) -> Result<PoolBuilder> {
    let place = builder.place();
    for (name, raw) in variables {
        let (name, value) = (name.to_string_lossy(), raw.to_string_lossy());
        if value.is_empty() {
            continue;
        }
        let refuse = |reason: &str| Error::setting(&name, &value, reason);
        let bytes =
            || size::parse(&value).map(|bytes| bytes.try_into().unwrap_or(usize::MAX)).map_err(refuse);
        builder = match (&*name, place) {
            ("TENURE_LIMIT", Place::Host)
            | ("TENURE_DEVICE_LIMIT", Place::Device(_))
            | ("TENURE_PINNED_LIMIT", Place::Pinned) => builder.limit(bytes()?),
            ("TENURE_CACHE_LIMIT", Place::Host) => builder.cache_limit(bytes()?),
            ("TENURE_RAM", Place::Host) if value != "0" => builder.ram(bytes()?),
            ("TENURE_SPILL_DIR", Place::Host) => builder.spill_dir(&raw),
            ("TENURE_HUGE_PAGES", _) => {
                builder.huge_pages(switch(&value).ok_or_else(|| refuse("expected on or off"))?)
            }
            ("TENURE_DECAY", _) => {
                builder.decay(decay(&value).ok_or_else(|| refuse("expected seconds, or off"))?)
            }
            (other, _) if NAMES.contains(&other) || PYTHON_NAMES.contains(&other) => continue,
            (other, _) => match misspelling_of(other) {
                Some(meant) => return Err(refuse(&format!("no such setting; did you mean {meant}?"))),
                None => continue,
            },
        };
        if let Err(Error::Setting { reason, .. }) = builder.check() {
            return Err(refuse(&reason));
        }
    }
    Ok(builder)
}

fn switch(text: &str) -> Option<bool> {
    match &*text.trim().to_ascii_lowercase() {
        "on" | "1" => Some(true),
        "off" | "0" => Some(false),
        _ => None,
    }
}

fn decay(text: &str) -> Option<Option<Duration>> {
    if text.eq_ignore_ascii_case("off") {
        return Some(None);
    }
    Duration::try_from_secs_f64(text.trim().trim_end_matches('s').parse().ok()?).ok().map(Some)
}

/// Only near misses with our prefix count. Any other variable may be another program's.
fn misspelling_of(name: &str) -> Option<&'static str> {
    let subject = name.strip_prefix(PREFIX)?.to_ascii_uppercase();
    let subject_of = |known: &'static str| &known[PREFIX.len()..];
    let typos = |known| strsim::osa_distance(&subject, subject_of(known));
    let of_pool = NAMES.into_iter().filter(|&known| match subject_of(known) {
        // Many words are near so short a one.
        "RAM" => subject == "RAM" || subject.starts_with("RAM_") || subject.ends_with("_RAM"),
        word => typos(known) <= 2 || subject.contains(word),
    });
    // These are everyday words, so they must be nearer: `TENURE_PORT` and `TENURE_INSTALL_DIR` pass.
    let of_python = PYTHON_NAMES
        .into_iter()
        .filter(|&known| typos(known) <= if subject.starts_with(&subject_of(known)[..1]) { 2 } else { 1 });
    of_pool.chain(of_python).min_by_key(|&known| typos(known))
}

impl PoolBuilder {
    /// Applies `TENURE_DECAY` (seconds, or `off`), `TENURE_HUGE_PAGES` (`on` or `off`), and the
    /// [sizes](crate::ByteSize) for the back end's
    /// place: `TENURE_LIMIT`, `TENURE_CACHE_LIMIT` and `TENURE_RAM` on the host, else `TENURE_DEVICE_LIMIT` or
    /// `TENURE_PINNED_LIMIT`. `TENURE_SPILL_DIR` is a folder. A bad value or a misspelt name is an error.
    pub fn settings_from_env(self) -> Result<Self> {
        let is_on = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0");
        // Under `tenure run --ram`, the pool behind `malloc` spills for the whole process.
        let is_launched = is_on("TENURE_INSTALL") && is_on("TENURE_RAM");
        let variables = std::env::vars_os().filter(|(name, _)| !is_launched || name != "TENURE_RAM");
        if is_launched { self.behind_malloc() } else { self }.settings_from(variables)
    }

    /// The same, from any variables. It is no part of the stable interface.
    #[doc(hidden)]
    pub fn settings_from(self, variables: impl Iterator<Item = (OsString, OsString)>) -> Result<Self> {
        self.check()?;
        apply(self, variables)
    }
}
