//! The file: [`MAGIC`], the version as four little-endian bytes, and [`Record`]s in the `postcard`
//! encoding. Any start of a file that holds the header is a file too, of a job that was cut short.
//!
//! While a job runs, each process but the first has a file of its own, in the folder [`parts_of`] the
//! first one's. The first process takes them into its file as it ends.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::{Change, Ending, Place, Process, Record};

/// How a profile begins. No text and no pickle does.
pub const MAGIC: &[u8] = b"\x89tenure profile\n";
/// The version that is written, and the newest that is read.
pub const VERSION: u32 = 2;
/// The most bytes in a job's files together.
pub const MAX_BYTES: u64 = 256 << 20;
/// The most processes in a job.
pub const MAX_PROCESSES: usize = 4096;
/// The most frames, stacks, sites and findings in one file, and the most bytes in one record. These take
/// many times their size in memory.
const MAX_ENTRIES: usize = 4 << 20;
const MAX_RECORD_BYTES: usize = 4 << 20;

/// Why a file is not a profile that can be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("this is not a profile")]
    Foreign,
    #[error("the profile has version {0}, and this tenure reads up to {VERSION}: install a newer one")]
    Newer(u32),
    #[error(
        "a profile may have at most {MAX_BYTES} bytes, {MAX_PROCESSES} processes, and {MAX_ENTRIES} frames and stacks"
    )]
    TooLarge,
    #[error("the profile is damaged at byte {0}: {1}")]
    Damaged(usize, String),
}

/// What a file holds.
#[derive(Debug, Default)]
pub struct Contents {
    /// The first is the one that wrote the file.
    pub processes: Vec<Process>,
    /// Whether the file was written to its end.
    pub is_sealed: bool,
}

/// The folder in which the other processes of a job keep their files.
pub fn parts_of(profile: &Path) -> PathBuf {
    profile.with_added_extension("parts")
}

/// The processes' files in that folder, in the order of their names: `PID-START.profile`, or
/// `PID-START.PEAK.profile`. Any other file there is someone else's.
pub fn parts(profile: &Path) -> Vec<PathBuf> {
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    let is_part = |path: &Path| {
        let (pid, rest) = path.file_name()?.to_str()?.strip_suffix(".profile")?.split_once('-')?;
        Some(is_number(pid) && rest.splitn(2, '.').all(is_number))
    };
    let entries = fs::read_dir(parts_of(profile)).into_iter().flatten().flatten();
    let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let mut parts: Vec<_> =
        files.map(|entry| entry.path()).filter(|path| is_part(path) == Some(true)).collect();
    parts.sort();
    parts
}

/// The id of the process that has a file in that folder.
pub fn pid_of(part: &Path) -> Option<u32> {
    part.file_name()?.to_str()?.split_once('-')?.0.parse().ok()
}

/// Whether a process of this machine is recording to a file, which it does through a mapping. The path has no links.
pub fn is_recording(pid: u32, path: &Path) -> bool {
    let mappings = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    // It may be about to map a summary that has just replaced the file.
    ["", " (deleted)"]
        .iter()
        .any(|end| String::from_utf8_lossy(&mappings).contains(&format!(" {}{end}\n", path.display())))
}

/// Whether this machine has a process with an id that has not ended.
pub fn is_running(pid: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/exe"))
        .map_or_else(|error| error.kind() != io::ErrorKind::NotFound, |_| true)
}

/// Whether a file ends in the zeros that a recording had yet to fill.
pub fn has_room(path: &Path) -> bool {
    let mut end = [1; 8];
    let mut read = || {
        File::open(path)
            .and_then(|mut file| file.seek(SeekFrom::End(-8)).and_then(|_| file.read_exact(&mut end)))
    };
    path.is_file() && read().is_ok() && end == [0; 8]
}

/// The name of this machine.
pub fn machine() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

/// Whether a file is a profile, or any start of one.
pub fn is_profile(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok(MAGIC.starts_with(&start))
}

/// Writes what comes before the records.
pub fn write_header(output: &mut dyn Write) -> io::Result<()> {
    output.write_all(MAGIC).and_then(|()| output.write_all(&VERSION.to_le_bytes()))
}

/// Writes records.
pub fn write_records(output: &mut dyn Write, records: impl IntoIterator<Item = Record>) -> io::Result<()> {
    let mut bytes = Vec::new();
    for record in records {
        bytes.clear();
        bytes = postcard::to_extend(&record, bytes).map_err(io::Error::other)?;
        output.write_all(&bytes)?;
    }
    Ok(())
}

/// Encodes a record.
pub fn encode(record: &Record) -> Option<Vec<u8>> {
    postcard::to_allocvec(record).ok()
}

/// The last two records of a process that exits with a status.
pub fn encode_ending(time: u64, status: u8, buffer: &mut [u8; CHANGE_BYTES]) -> &[u8] {
    postcard::to_slice(&(Record::End(time, Ending::Status(status)), Record::Seal), buffer)
        .map_or(&[], |bytes| bytes)
}

/// The most bytes of a [`Record::Change`].
pub const CHANGE_BYTES: usize = 32;

/// What [`encode`] makes of a [`Record::Change`], several times faster.
#[inline]
pub fn encode_change(delay: u64, change: Change, buffer: &mut [u8; CHANGE_BYTES]) -> &[u8] {
    const VARIANT: u8 = 5;
    let mut length = 0;
    let mut put = |mut number: u64, is_byte: bool| {
        while number >= 0x80 && !is_byte {
            buffer[length] = number as u8 | 0x80;
            (length, number) = (length + 1, number >> 7);
        }
        buffer[length] = number as u8;
        length += 1;
    };
    put(VARIANT.into(), true);
    put(delay, false);
    match change.place {
        Place::Host => put(0, true),
        Place::Device(number) => [1, number].into_iter().for_each(|byte| put(byte.into(), true)),
        Place::Process => put(2, true),
    }
    put(change.stack.into(), false);
    put((change.bytes << 1 ^ change.bytes >> 63) as u64, false);
    put(change.blocks as u64, true);
    &buffer[..length]
}

/// Reads one file, without its parts.
pub fn open(path: &Path) -> Result<Contents, Error> {
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    read(file)
}

/// Reads a file's bytes.
pub fn read(input: impl Read) -> Result<Contents, Error> {
    let (mut input, mut bytes) = (input.take(MAX_BYTES + 1), Vec::new());
    let header_length = MAGIC.len() + size_of_val(&VERSION);
    input.by_ref().take(header_length as u64).read_to_end(&mut bytes)?;
    match bytes.strip_prefix(MAGIC).ok_or(Error::Foreign)?.try_into().map(u32::from_le_bytes) {
        Ok(0) => return Err(Error::Foreign),
        Ok(version) if version > VERSION => return Err(Error::Newer(version)),
        Ok(_) => input.read_to_end(&mut bytes)?,
        Err(_) => return Ok(Contents::default()),
    };
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let (mut contents, mut rest, mut entries) = (Contents::default(), &bytes[header_length..], 0);
    while !contents.is_sealed {
        let offset = bytes.len() - rest.len();
        let damaged = |cause: &dyn ToString| Error::Damaged(offset, cause.to_string());
        let window = &rest[..rest.len().min(MAX_RECORD_BYTES)];
        let (record, unread) = match postcard::take_from_bytes(window) {
            Ok((Record::Unwritten, _)) => break,
            Err(postcard::Error::DeserializeUnexpectedEnd) if window.len() == rest.len() => break,
            Ok(taken) => taken,
            Err(_) => return Err(damaged(&"a record is of no known form")),
        };
        rest = &rest[window.len() - unread.len()..];
        entries += match (&record, contents.processes.last()) {
            (
                Record::Frame(_)
                | Record::Stack(..)
                | Record::Site(..)
                | Record::Member(_)
                | Record::Role(..),
                _,
            ) => 1,
            (Record::Findings(new), Some(process)) => new.len().saturating_sub(process.findings.len()),
            (Record::Census(new), Some(process)) => new.len().saturating_sub(process.census.len()),
            _ => 0,
        };
        match (record, contents.processes.last_mut()) {
            (Record::Seal, _) => contents.is_sealed = true,
            (Record::Process(identity), _) => contents.processes.push(Process::new(*identity)),
            (record, Some(process)) => process.apply(&record).map_err(|cause| damaged(&cause))?,
            (_, None) => return Err(damaged(&"a record belongs to no process")),
        }
        if contents.processes.len() > MAX_PROCESSES || entries > MAX_ENTRIES {
            return Err(Error::TooLarge);
        }
    }
    Ok(contents)
}
