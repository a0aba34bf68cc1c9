use std::ptr::NonNull;

use tenure::backend::{Cuda, Pinned};
use tenure::{Buffer, Pool, PoolBuilder, Stream};
use tenure_stand_in::{library_path, on_hardware};

use super::driver::finish;
use crate::support::in_own_process;

pub const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// Runs `body` in a process that has a driver.
pub fn on_any_driver(body: impl FnOnce()) {
    let path = library_path(SCRATCH).into_string().unwrap();
    in_own_process(&[("LD_LIBRARY_PATH", &path), ("STAND_IN_BYTES", "1073741824")], body);
}

/// The same, for what only the stand-in can show, with these settings of it.
pub fn on_stand_in(settings: &[(&str, &str)], body: impl FnOnce()) {
    if !is_skipped_on_hardware() {
        let path = library_path(SCRATCH).into_string().unwrap();
        let output = in_own_process(&[settings, &[("LD_LIBRARY_PATH", &path)]].concat(), body);
        assert!(output.is_none_or(|output| output.stderr.is_empty()));
    }
}

/// True on hardware, where it says that the test is skipped.
pub fn is_skipped_on_hardware() -> bool {
    if on_hardware() {
        println!("SKIPPED {}: it is for the stand-in", std::thread::current().name().unwrap());
    }
    on_hardware()
}

pub fn cuda() -> Cuda {
    Cuda::new(0).unwrap()
}

pub fn streams<const N: usize>() -> [Stream; N] {
    std::array::from_fn(|_| cuda().stream().unwrap())
}

/// A paged device, one without pages, and pinned memory.
pub fn builders() -> [PoolBuilder; 3] {
    [Pool::builder(cuda()), Pool::builder(cuda().without_paging()), Pool::builder(Pinned::new().unwrap())]
}

/// A pool of each kind with memory to spare, and one with only `limit`, which forces reuse.
pub fn pools(limit: usize) -> impl Iterator<Item = Pool> {
    builders().into_iter().flat_map(move |it| [it.clone(), it.limit(limit)]).map(|it| it.build().unwrap())
}

pub fn at(buffer: &Buffer, offset: usize) -> NonNull<u8> {
    buffer.address().map_addr(|start| start.saturating_add(offset))
}

/// Queues a write as a kernel would, without tenure's knowledge.
pub fn write(stream: &Stream, buffer: &Buffer, value: u8) {
    unsafe { stream.fill_raw(buffer.address(), &[value], buffer.size()) }.unwrap();
}

/// A read that a stream makes of a buffer as a kernel would: of both ends, and of each half MiB.
pub struct Read {
    samples: Buffer,
    expected: u8,
}

impl Read {
    pub fn queue(stream: &Stream, buffer: &Buffer, expected: u8) -> Self {
        static SAMPLES: std::sync::LazyLock<Pool> =
            std::sync::LazyLock::new(|| Pool::builder(Pinned::new().unwrap()).build().unwrap());
        let width = buffer.size().min(32);
        let offsets: Vec<_> =
            (0..buffer.size() - width).step_by(1 << 19).chain([buffer.size() - width]).collect();
        let mut samples = SAMPLES.allocate(offsets.len() * width).unwrap();
        samples.fill(!expected).unwrap();
        for (index, offset) in offsets.into_iter().enumerate() {
            unsafe { stream.copy_raw(at(&samples, index * width), at(buffer, offset), width) }.unwrap();
        }
        Self { samples, expected }
    }

    /// The stream must have run.
    #[track_caller]
    pub fn check(self) {
        let wrong = self.samples.as_slice::<u8>().unwrap().iter().find(|&&byte| byte != self.expected);
        assert!(wrong.is_none(), "a wrong byte: {wrong:?} for {}", self.expected);
    }
}

#[track_caller]
pub fn assert_holds(stream: &Stream, buffer: &Buffer, value: u8) {
    let read = Read::queue(stream, buffer, value);
    finish(stream);
    read.check();
}
