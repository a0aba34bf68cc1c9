//! What the program, or a driver, has done to memory that is about to be mapped anew.

use std::ops::Range;
use std::{fs, io};

use rustix::mm::MprotectFlags;
use tenure_os::process::Status;

/// A process that maps one of these may have given a driver the physical pages of its blocks.
const DRIVERS: [&str; 6] =
    ["/[aio]", "[io_uring]", "/dev/nvidia", "/dev/infiniband", "/dev/kfd", "/dev/dri/"];

pub struct Mapping {
    pub range: Range<usize>,
    pub access: MprotectFlags,
    pub is_anonymous: bool,
}

impl Mapping {
    pub fn has_plain_access(&self) -> bool {
        self.access == MprotectFlags::READ | MprotectFlags::WRITE
    }

    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        let ((start, end), letters, inode) = (words.next()?.split_once('-')?, words.next()?, words.nth(2)?);
        let flags = [('r', MprotectFlags::READ), ('w', MprotectFlags::WRITE), ('x', MprotectFlags::EXEC)];
        Some(Self {
            range: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
            access: flags.into_iter().filter(|it| letters.contains(it.0)).map(|it| it.1).collect(),
            is_anonymous: inode == "0",
        })
    }
}

pub struct Mappings {
    all: Vec<Mapping>,
    has_driver: bool,
}

impl Mappings {
    pub fn read() -> io::Result<Self> {
        let text = fs::read("/proc/self/maps")?;
        let text = String::from_utf8_lossy(&text);
        let has_driver = DRIVERS.iter().any(|it| text.contains(it));
        Ok(Self { all: text.lines().filter_map(Mapping::parse).collect(), has_driver })
    }

    pub fn within(&self, range: Range<usize>) -> impl Iterator<Item = &Mapping> {
        let first = self.all.partition_point(|it| it.range.end <= range.start);
        self.all[first..].iter().take_while(move |it| it.range.start < range.end)
    }

    /// Whether a device may write to anonymous pages, wherever they are mapped by then.
    pub fn may_be_pinned(&self) -> bool {
        self.has_driver || Status::own().bytes("VmPin").is_some_and(|bytes| bytes > 0)
    }
}
