//! The environment variables that configure a pool.

use std::time::Duration;

use crate::{Error, Place, PoolBuilder, Result, size};

const PREFIX: &str = "TENURE_";
const NAMES: [&str; 6] = [
    "TENURE_LIMIT",
    "TENURE_CACHE_LIMIT",
    "TENURE_DEVICE_LIMIT",
    "TENURE_PINNED_LIMIT",
    "TENURE_DECAY",
    "TENURE_HUGE_PAGES",
];
/// The Python package reads these. Their spelling is checked here with the rest.
const PYTHON_NAMES: [&str; 5] =
    ["TENURE_INSTALL", "TENURE_REPORT", "TENURE_PROFILE", "TENURE_TRACE", "TENURE_CUDA"];

pub(crate) fn apply(mut builder: PoolBuilder, place: Place) -> Result<PoolBuilder> {
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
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
    let of_pool = NAMES.into_iter().filter(|&known| typos(known) <= 2 || subject.contains(subject_of(known)));
    // These are everyday words, so they must be nearer: `TENURE_PORT` and `TENURE_INSTALL_DIR` pass.
    let of_python = PYTHON_NAMES
        .into_iter()
        .filter(|&known| typos(known) <= if subject.starts_with(&subject_of(known)[..1]) { 2 } else { 1 });
    of_pool.chain(of_python).min_by_key(|&known| typos(known))
}

impl PoolBuilder {
    /// Applies `TENURE_DECAY` (seconds, or `off`), `TENURE_HUGE_PAGES` (`on` or `off`), and the
    /// [sizes](crate::ByteSize) for the back end's
    /// place: `TENURE_LIMIT` and `TENURE_CACHE_LIMIT` on the host, else `TENURE_DEVICE_LIMIT` or
    /// `TENURE_PINNED_LIMIT`. A bad value or a misspelt name is an error.
    pub fn settings_from_env(self) -> Result<Self> {
        self.check()?;
        let place = self.place();
        apply(self, place)
    }
}
