//! Replaces a regular file's content, whole or not at all.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use tempfile::NamedTempFile;

/// Fails where [`replace`] would fail to start, and leaves nothing behind. A full disk may have room by then.
pub fn check(path: &Path) -> io::Result<()> {
    let outcome = if path.try_exists()? { open(path).map(drop) } else { draft_beside(path).map(drop) };
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Ok(()),
        outcome => outcome,
    }
}

/// Fills a draft, and renames it into place. Where that would part the file from its other names or from its
/// owner, or is not allowed, the finished draft is copied into the file.
pub fn replace(
    path: &Path,
    like: Option<&Path>,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<File> {
    let Ok(old) = fs::metadata(path) else {
        let draft = draft_beside(path)?;
        if let Some(like) = like.and_then(|like| fs::metadata(like).ok()) {
            let _ = imitate(draft.as_file(), &like);
        }
        fill(draft.as_file())?;
        return Ok(draft.persist(path)?);
    };
    let beside = draft_beside(path).and_then(|draft| imitate(draft.as_file(), &old).map(|()| draft));
    let may_rename = beside.is_ok() && !has_other_names(&old);
    let draft = beside.or_else(|_| NamedTempFile::new())?;
    fill(draft.as_file())?;
    if !may_rename {
        return overwrite(path, draft.as_file());
    }
    // A file that is mounted by itself, as in a container, cannot be renamed over.
    draft.persist(path).or_else(|refused| overwrite(path, refused.file.as_file()))
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |name| File::create_new(name))
}

/// What lies beyond the old end goes first, so that a full disk is found before an old byte has changed.
fn overwrite(path: &Path, mut draft: &File) -> io::Result<File> {
    let mut file = open(path)?;
    let old_length = file.seek(SeekFrom::End(0))?;
    draft.seek(SeekFrom::Start(old_length))?;
    io::copy(&mut draft, &mut file).inspect_err(|_| drop(file.set_len(old_length)))?;
    draft.rewind().and_then(|()| file.rewind())?;
    io::copy(&mut draft.take(old_length), &mut file)?;
    file.set_len(draft.metadata()?.len()).map(|()| file)
}

/// Gives a file the mode and the owner of another.
fn imitate(file: &File, other: &Metadata) -> io::Result<()> {
    file.set_permissions(other.permissions())?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let own = file.metadata()?;
        if (own.uid(), own.gid()) != (other.uid(), other.gid()) {
            fchown(file, Some(other.uid()), Some(other.gid()))?;
        }
    }
    Ok(())
}

#[cfg(unix)]
fn has_other_names(file: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::nlink(file) > 1
}

/// The system does not say, so it may have.
#[cfg(not(unix))]
fn has_other_names(_: &Metadata) -> bool {
    true
}
