//! Traces recorded from a pool.

use std::io::{self, Write};

use tenure::{Error, Request};
use tenure_formats::trace::Trace;

use crate::support::{MIB, host_pool};

#[test]
fn ids_are_dense_and_zero_sizes_are_left_out() {
    let (pool, file) = (host_pool(), tempfile::NamedTempFile::new().unwrap());
    let earlier = pool.allocate(1).unwrap();
    let recording = pool.record(file.reopen().unwrap()).unwrap();
    assert!(matches!(pool.record(io::sink()), Err(Error::AlreadyRecording)));
    drop((earlier, pool.allocate(0).unwrap(), pool.allocate(10).unwrap()));
    recording.step();
    let mut kept = pool.allocate(Request::new(10).align(256).zeroed(true)).unwrap();
    assert!(kept.resize_in_place(20));
    recording.finish().unwrap();
    drop(kept);
    let expected = "op,id,size,align,zeroed\nalloc,0,10,1,0\nfree,0,,,\nstep,,,,\nalloc,1,10,256,1\nfree,1,,,\nalloc,2,20,1,0\n";
    assert_eq!(std::fs::read_to_string(&file).unwrap(), expected);
}

#[test]
fn a_trace_of_several_threads_is_valid() {
    let (pool, file) = (host_pool(), tempfile::NamedTempFile::new().unwrap());
    let recording = pool.record(file.reopen().unwrap()).unwrap();
    let churn = || (1..=3000).for_each(|size| drop(pool.allocate(size * 97 % MIB).unwrap()));
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(churn))));
    drop(recording);
    let trace = Trace::open(file.path()).unwrap();
    assert_eq!((trace.blocks.len(), trace.events.len()), (9000, 18_000));
}

#[test]
fn a_failing_writer_is_reported_at_the_end_and_may_use_the_pool() {
    struct Full(tenure::Pool);
    impl Write for Full {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            self.0.allocate(1).unwrap();
            Err(io::ErrorKind::StorageFull.into())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let pool = host_pool();
    let recording = pool.record(Full(pool.clone())).unwrap();
    (0..2000).for_each(|_| drop(pool.allocate(8).unwrap()));
    assert_eq!(recording.finish().unwrap_err().kind(), io::ErrorKind::StorageFull);
}

/// A writer that calls a function in place of each write.
struct Calls<F>(F);

impl<F: FnMut()> Write for Calls<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_panicking_writer_leaves_every_buffer_true() {
    let (pool, mut writes) = (host_pool(), 0);
    let second_write_panics = move || {
        writes += 1;
        assert!(writes < 2, "the writer's own fault");
    };
    let recording = pool.record(Calls(second_write_panics)).unwrap();
    for _ in 0..2000 {
        let mut shrunk = pool.allocate(MIB).unwrap();
        assert!(shrunk.resize_in_place(MIB / 4));
        assert_eq!(pool.size_of(shrunk.address().as_ptr()), Some(shrunk.size()));
    }
    assert!(recording.finish().unwrap_err().to_string().contains("panicked"));
    pool.record(io::sink()).unwrap().finish().unwrap();
}

#[test]
fn a_writer_may_wait_for_a_lock_that_an_allocating_thread_holds() {
    static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let pool = host_pool();
    let held = LOCK.lock().unwrap();
    let recording = pool.record(Calls(|| drop(LOCK.lock()))).unwrap();
    (0..50_000).for_each(|_| drop(pool.allocate(8).unwrap()));
    drop(held);
    recording.finish().unwrap();
}
