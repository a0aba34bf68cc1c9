//! Which folder the spill file goes to.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::{env, io};

/// File systems by their magic numbers, and why each will not do.
const UNFIT: [(&[u32], &str); 2] = [
    (&[0x0102_1994, 0x8584_58f6, 0x9584_58f6], "it lies in memory, so nothing would be saved"),
    (
        // NFS, SMB in three versions, 9P, Ceph, Lustre, GPFS, BeeGFS, AFS in two, and FUSE.
        &[
            0x6969,
            0x517b,
            0xff53_4d42,
            0xfe53_4d42,
            0x0102_1997,
            0x00c3_6400,
            0x0bd0_0bd0,
            0x4750_4653,
            0x1983_0326,
            0x5346_414f,
            0x6b41_4653,
            0x6573_5546,
        ],
        "it is a network or FUSE mount",
    ),
];

/// The chosen folder if it will do, or the first usual one that does.
pub fn choose(chosen: Option<&Path>) -> io::Result<PathBuf> {
    if let Some(folder) = chosen {
        return check(folder).map_err(|error| io::Error::new(error.kind(), complaint(folder, &error)));
    }
    let (temporary, home) = (env::temp_dir(), env::home_dir().unwrap_or_default());
    let mut complaints = Vec::new();
    for folder in [&*temporary, Path::new("/var/tmp"), &home, Path::new(".")] {
        match check(folder) {
            Ok(folder) => return Ok(folder),
            Err(error) => complaints.push(complaint(folder, &error)),
        }
    }
    Err(io::Error::other(format!("{}; choose a folder on a local disk", complaints.join("; "))))
}

fn complaint(folder: &Path, error: &io::Error) -> String {
    format!("cannot spill to {}: {error}", folder.display())
}

fn check(folder: &Path) -> io::Result<PathBuf> {
    let kind = rustix::fs::statfs(folder)?.f_type as u32;
    if let Some((_, reason)) = UNFIT.iter().find(|(kinds, _)| kinds.contains(&kind)) {
        return Err(io::Error::other(*reason));
    }
    create(folder).and_then(|_| path::absolute(folder))
}

/// A file that has no name.
pub fn create(folder: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(folder)?;
    file.set_permissions(Permissions::from_mode(0o600))?;
    // Where each write takes new room, a full disk would fail a store. Other file systems refuse the flag.
    let _ = rustix::fs::ioctl_getflags(&file)
        .and_then(|flags| rustix::fs::ioctl_setflags(&file, flags | rustix::fs::IFlags::NOCOW));
    Ok(file)
}
