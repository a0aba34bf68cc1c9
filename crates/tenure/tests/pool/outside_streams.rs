//! A back end with streams and events of its own, as one for Vulkan or ROCm would be.

use std::alloc::Layout;
use std::collections::VecDeque;
use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use tenure::backend::{Backend, DeviceEvent, DeviceQueue, Heap, Simulated};
use tenure::{Buffer, Error, Place, Pool, Request, Stream};

use crate::support::{MIB, host_pool};

type Work = Box<dyn FnOnce() + Send>;

/// A queue whose work runs only when the host waits for it. Queues of another `DRIVER` are another type.
#[derive(Clone, Default)]
struct Lazy<const DRIVER: u8 = 0>(Arc<Mutex<Backlog>>);

#[derive(Default)]
struct Backlog {
    waiting: VecDeque<Work>,
    done: usize,
    panics: bool,
    copies_fail: bool,
}

#[derive(Clone)]
struct Point(Arc<Mutex<Backlog>>, usize);

impl DeviceEvent for Point {
    fn is_done(&self) -> io::Result<bool> {
        Ok(self.0.lock().unwrap().done >= self.1)
    }

    fn wait(&self) -> io::Result<()> {
        while !self.is_done()? {
            let work = self.0.lock().unwrap().waiting.pop_front().unwrap();
            work();
            self.0.lock().unwrap().done += 1;
        }
        Ok(())
    }
}

impl<const DRIVER: u8> Lazy<DRIVER> {
    fn end(&self) -> Point {
        let backlog = self.0.lock().unwrap();
        Point(self.0.clone(), backlog.done + backlog.waiting.len())
    }

    fn push(&self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.0.lock().unwrap().waiting.push_back(Box::new(work));
        Ok(())
    }

    fn is_behind(&self) -> bool {
        !self.end().is_done().unwrap()
    }
}

unsafe impl<const DRIVER: u8> DeviceQueue for Lazy<DRIVER> {
    type Event = Point;

    fn record(&self) -> io::Result<Point> {
        let panics = self.0.lock().unwrap().panics;
        if panics { std::panic::resume_unwind(Box::new(())) } else { Ok(self.end()) }
    }

    fn wait_for(&self, event: &Point) -> io::Result<()> {
        let event = event.clone();
        self.push(move || event.wait().unwrap())
    }

    fn synchronize(&self) -> io::Result<()> {
        self.end().wait()
    }

    unsafe fn copy(&self, to: NonNull<u8>, from: NonNull<u8>, bytes: usize) -> io::Result<()> {
        let [to, from] = [to, from].map(|address| address.as_ptr().expose_provenance());
        self.push(move || unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) })?;
        if self.0.lock().unwrap().copies_fail {
            Err(io::Error::other("it is queued all the same"))
        } else {
            Ok(())
        }
    }

    unsafe fn fill(&self, at: NonNull<u8>, word: &[u8], count: usize) -> io::Result<()> {
        let (at, bytes) = (at.as_ptr().expose_provenance(), word.repeat(count));
        self.push(move || unsafe { (at as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) })
    }
}

/// Its memory is really the heap's, which only its queues touch.
struct Accelerator(Heap, Stream);

unsafe impl Backend for Accelerator {
    fn name(&self) -> &str {
        "accelerator"
    }

    fn place(&self) -> Place {
        Place::Device(0)
    }

    fn alignment(&self) -> usize {
        256
    }

    fn acquire(&self, layout: Layout) -> io::Result<NonNull<u8>> {
        // Unlike a device's, the heap's fresh bytes may not be read.
        self.0.acquire_zeroed(layout)
    }

    unsafe fn release(&self, region: NonNull<u8>, layout: Layout) {
        unsafe { self.0.release(region, layout) }
    }

    unsafe fn zero(&self, at: NonNull<u8>, bytes: usize) -> io::Result<()> {
        unsafe { self.0.zero(at, bytes) }
    }

    fn default_stream(&self) -> Option<&Stream> {
        Some(&self.1)
    }
}

fn stream() -> (Lazy, Stream) {
    let queue = Lazy::default();
    (queue.clone(), Stream::from_queue(queue, 0))
}

fn accelerator(limit: usize) -> Pool {
    Pool::builder(Accelerator(Heap::new(), stream().1)).limit(limit).build().unwrap()
}

fn holds<T: tenure::Pod + PartialEq>(buffer: &Buffer, value: T) -> bool {
    let mut values = vec![T::zeroed(); buffer.size() / size_of::<T>()];
    buffer.download(&mut values).unwrap();
    values.iter().all(|other| *other == value)
}

#[test]
fn copies_and_fills_are_queued_and_ordered() {
    let (pool, [(first, a), (second, b)]) = (accelerator(64 * MIB), [stream(), stream()]);
    let [mut x, mut y] = [&a, &b].map(|stream| pool.allocate_on(8000, stream).unwrap());
    let mut result = host_pool().allocate(8000).unwrap();
    for value in [0, 0x0102_0304_0102_0304, 0x0102_0304_0506_0708u64] {
        a.fill(&mut x, value).unwrap();
        b.copy(&mut y, &x).unwrap();
        b.copy(&mut result, &y).unwrap();
        assert!(first.is_behind() && second.is_behind());
        assert_eq!(result.as_slice::<u64>().unwrap(), [value; 1000]);
    }
    assert!(holds(&pool.copy_of(&[5u16; 300]).unwrap(), 5u16));
    assert!(holds(&pool.allocate_on(Request::new(8000).zeroed(true), &a).unwrap(), 0u8));
}

#[test]
fn memory_is_reused_at_once_on_its_stream_and_behind_a_wait_on_another() {
    let (pool, [(first, a), (_, b)]) = (accelerator(4 * MIB), [stream(), stream()]);
    let address = pool.allocate_on(4 * MIB, &a).unwrap().address();
    let mut x = pool.allocate_on(4 * MIB, &a).unwrap();
    a.fill(&mut x, 1u8).unwrap();
    drop(x);
    let mut y = pool.allocate_on(4 * MIB, &b).unwrap();
    b.fill(&mut y, 2u8).unwrap();
    assert!(y.address() == address && first.is_behind() && pool.stats().stream_waits == 0);
    b.synchronize().and(a.synchronize()).unwrap();
    assert!(holds(&y, 2u8));
}

#[test]
fn a_block_that_another_stream_reads_is_held_back_even_after_that_is_dropped() {
    let (pool, [(_, a), (_, b)]) = (accelerator(4 * MIB), [stream(), stream()]);
    let (mut x, mut seen) = (pool.allocate_on(4 * MIB, &a).unwrap(), host_pool().allocate(4 * MIB).unwrap());
    a.fill(&mut x, 1u8).and_then(|()| b.copy(&mut seen, &x)).unwrap();
    drop((x, b));
    let mut y = pool.allocate_on(4 * MIB, &a).unwrap();
    a.fill(&mut y, 2u8).unwrap();
    assert!(holds(&y, 2u8) && holds(&seen, 1u8));
}

#[test]
fn a_queue_that_panics_leaves_no_work_on_borrowed_memory() {
    let (pool, (queue, a)) = (accelerator(4 * MIB), stream());
    let mut x = pool.allocate_on(MIB, &a).unwrap();
    queue.0.lock().unwrap().panics = true;
    a.copy(&mut x, &Buffer::adopt(vec![3u8; MIB])).unwrap();
    assert!(!queue.is_behind() && holds(&x, 3u8));
}

#[test]
fn streams_of_other_drivers_are_refused() {
    let pool = accelerator(4 * MIB);
    let mut x = pool.allocate(MIB).unwrap();
    for other in [Stream::from_queue(Lazy::<1>::default(), 0), Simulated::new(MIB).stream()] {
        assert!(matches!(other.fill(&mut x, 0u8), Err(Error::Mismatch(_))));
        assert!(matches!(pool.allocate_on(MIB, &other), Err(Error::Mismatch(_))));
    }
}

#[test]
fn a_copy_that_fails_leaves_no_work_on_borrowed_memory() {
    let (queue, default) = stream();
    let mut x = Pool::builder(Accelerator(Heap::new(), default)).build().unwrap().allocate(100).unwrap();
    queue.0.lock().unwrap().copies_fail = true;
    assert!(x.upload(&[1u8; 100]).is_err() && !queue.is_behind());
    assert!(x.download(&mut [0u8; 100]).is_err() && !queue.is_behind());
}
