//! The library that is preloaded. The linker needs it as a file, whose path has no space and no colon.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

const PREFIX: &str = "libtenure_preload";

#[derive(Clone, Copy)]
pub enum Library<'a> {
    /// The wheel has a file.
    File(&'a Path),
    /// `cargo install` brings only the command, which carries the library inside.
    Bytes(&'a [u8]),
}

fn is_separator(byte: &u8) -> bool {
    b" :".contains(byte)
}

fn suits_the_linker(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(|byte| is_separator(byte) || *byte == b'$')
}

impl Library<'_> {
    /// `LD_PRELOAD` with it in front, and in place of any other copy.
    pub(super) fn preload_list(self) -> io::Result<OsString> {
        let (mut list, inherited) =
            (self.path()?.into_os_string(), env::var_os("LD_PRELOAD").unwrap_or_default());
        let is_ours =
            |path: &Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(PREFIX.as_bytes()));
        for other in inherited.as_bytes().split(is_separator).map(OsStr::from_bytes) {
            if !other.is_empty() && !is_ours(Path::new(other)) {
                list.extend([OsStr::new(":"), other]);
            }
        }
        Ok(list)
    }

    fn path(self) -> io::Result<PathBuf> {
        match self {
            Self::File(path) if suits_the_linker(path) && path.is_file() => Ok(path.to_owned()),
            Self::File(path) => store(&fs::read(path)?),
            Self::Bytes(bytes) => store(bytes),
        }
    }
}

/// Puts a copy in a folder that only this user can write to. A child that runs as another user must be able to read it, so
/// the home folder comes last.
fn store(bytes: &[u8]) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    let (name, own) =
        (format!("{PREFIX}-{:016x}.so", hasher.finish()), format!("tenure-{}", tenure_os::files::user()));
    let parents =
        [Some("/var/tmp".into()), Some(env::temp_dir()), env::home_dir().map(|home| home.join(".cache"))];
    let mut outcome = Err(io::Error::other("there is no folder for its library"));
    for folder in parents
        .into_iter()
        .flatten()
        .map(|parent: PathBuf| parent.join(&own))
        .filter(|it| suits_the_linker(it))
    {
        outcome = outcome.or_else(|_| {
            let explain =
                |error| io::Error::other(format!("cannot keep its library in {}: {error}", folder.display()));
            store_in(&folder, &name, bytes).map_err(explain)
        });
    }
    outcome
}

fn store_in(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    tenure_os::files::check_trusted_for_code(folder)?;
    let path = folder.join(name);
    if !fs::read(&path).is_ok_and(|stored| stored == bytes) {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(path)
}
