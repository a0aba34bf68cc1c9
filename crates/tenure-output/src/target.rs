//! Where a path leads.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
#[cfg(unix)]
use std::os::fd::AsFd;
#[cfg(windows)]
use std::os::windows::io::AsHandle;
use std::path::{self, Path, PathBuf};

use same_file::Handle;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

#[derive(Debug)]
pub struct Target {
    /// Absolute, and no symbolic link unless it stands for a descriptor. The file need not exist.
    pub path: PathBuf,
}

impl Target {
    pub fn of(path: &Path) -> io::Result<Self> {
        let is_last = |name: &OsStr| path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes());
        if path.is_dir() || !path.file_name().is_some_and(is_last) {
            return Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder"));
        }
        let mut path = in_real_folder(path)?;
        for _ in 0..MOST_LINKS {
            match fs::read_link(&path) {
                Ok(next) if !is_descriptor(&path) => {
                    path = in_real_folder(&path.with_file_name("").join(next))?
                }
                _ => return Ok(Self { path }),
            }
        }
        Err(io::Error::other("its symbolic links form a loop"))
    }

    pub fn is_stream(&self) -> bool {
        self.standard_stream().is_some() || fs::metadata(&self.path).is_ok_and(|old| !old.is_file())
    }

    /// 1 or 2, if the path stands for that descriptor of this process.
    pub fn standard_stream(&self) -> Option<u8> {
        let number =
            self.path.file_name()?.to_str()?.parse().ok().filter(|number| matches!(number, 1 | 2))?;
        let is_ours = |folder| fs::canonicalize(folder).is_ok_and(|it| self.path.parent() == Some(&it));
        ["/dev/fd", "/proc/self/fd"].into_iter().any(is_ours).then_some(number)
    }

    /// Whether it is a regular file that `other` leads to as well.
    pub fn is_file_at(&self, other: &Path) -> bool {
        // Opening a pipe would wait for its other end.
        self.path.is_file() && other.is_file() && same_file::is_same_file(&self.path, other).unwrap_or(false)
    }

    /// Whether standard output or standard error is redirected to it.
    pub fn takes_standard_stream(&self) -> bool {
        // First, since the file could get the number of a stream that is closed.
        let streams = [1, 2].map(|number| duplicate(number).and_then(Handle::from_file));
        Handle::from_path(&self.path).is_ok_and(|file| streams.iter().flatten().any(|stream| *stream == file))
    }

    /// Opens it for writing, and leaves its content.
    pub fn open(&self) -> io::Result<File> {
        // Opened anew, a file would have a position of its own, and what is printed would land on top.
        if let Some(number) = self.standard_stream().filter(|_| self.path.is_file()) {
            return duplicate(number);
        }
        File::options().write(true).create(!self.is_stream()).truncate(false).open(&self.path)
    }
}

/// Whether two paths are spellings of one entry in one folder.
pub fn have_same_name(a: &Path, b: &Path) -> bool {
    in_real_folder(a).is_ok_and(|a| in_real_folder(b).is_ok_and(|b| a == b))
}

/// A copy of standard output for 1, and of standard error for 2.
fn duplicate(number: u8) -> io::Result<File> {
    let streams = (io::stdout(), io::stderr());
    #[cfg(unix)]
    let borrowed = [AsFd::as_fd(&streams.0), AsFd::as_fd(&streams.1)];
    #[cfg(windows)]
    let borrowed = [AsHandle::as_handle(&streams.0), AsHandle::as_handle(&streams.1)];
    borrowed[usize::from(number - 1)].try_clone_to_owned().map(File::from)
}

fn in_real_folder(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) => Ok(fs::canonicalize(folder)?.join(name)),
        None => fs::canonicalize(path),
    }
}

/// Such a link's text is no path to rely on: its file may have no name, or another by now.
fn is_descriptor(path: &Path) -> bool {
    path.starts_with("/proc") && path.parent().is_some_and(|folder| folder.ends_with("fd"))
}
