//! Which programs the dynamic linker will not preload a library into.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use object::elf::{FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{FileKind, NativeEndian, ReadCache};

const EXECUTABLE: u32 = 0o111;
const SET_ID: u32 = 0o6000;

/// Says why not, after the program's name.
pub fn obstacle(name: &OsStr) -> Option<&'static str> {
    let path = locate(name)?;
    if path.metadata().ok()?.permissions().mode() & SET_ID != 0 {
        return Some("is set-uid or set-gid");
    }
    let file = &ReadCache::new(File::open(path).ok()?);
    if FileKind::parse(file).ok()? != FileKind::Elf64 {
        return Some("is no 64-bit program");
    }
    let segments =
        FileHeader64::<NativeEndian>::parse(file).ok()?.program_headers(NativeEndian, file).ok()?;
    (!segments.iter().any(|segment| segment.p_type(NativeEndian) == PT_INTERP))
        .then_some("is statically linked")
}

fn locate(name: &OsStr) -> Option<PathBuf> {
    let runs = |path: &PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & EXECUTABLE != 0)
    };
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(Path::new(name).to_owned()).filter(runs);
    }
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(runs)
}
