use std::io::Write;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use tenure::backend::{Heap, Simulated};
use tenure::{Error, OutOfMemory, Pool, PoolBuilder};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

/// A builder for each kind of back end.
pub fn builders() -> [PoolBuilder; 4] {
    let device = || Simulated::new(usize::MAX);
    [
        PoolBuilder::default(),
        Pool::builder(Heap::new()),
        Pool::builder(device()),
        Pool::builder(device().without_paging()),
    ]
}

/// Builders for the back ends that move pages.
pub fn paged_builders() -> impl Iterator<Item = PoolBuilder> {
    builders().into_iter().filter(|builder| builder.clone().build().unwrap().backend().paging().is_some())
}

pub fn host_pool() -> Pool {
    PoolBuilder::default().build().unwrap()
}

#[track_caller]
pub fn out_of_memory<T: std::fmt::Debug>(result: tenure::Result<T>) -> OutOfMemory {
    match result {
        Err(Error::OutOfMemory(report)) => report,
        other => panic!("expected to run out of memory, got {other:?}"),
    }
}

/// Sizes spread evenly over their logarithm.
pub fn random_size(random: &mut fastrand::Rng, most: usize) -> usize {
    (most as f64).powf(random.f64()) as usize
}

/// Waits for something that a background thread does. The deadline only ends a hang.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Runs the calling test again in a process of its own, and there runs `body`. Returns the output
/// of that process, except inside it.
pub fn in_own_process(environment: &[(&str, &str)], body: impl FnOnce()) -> Option<Output> {
    const MARK: &str = "IN_OWN_PROCESS";
    let case = format!("{environment:?}");
    if let Ok(wanted) = std::env::var(MARK) {
        if wanted == case {
            body();
        }
        return None;
    }
    // A test for another processor needs its emulator again.
    let mut words =
        std::env::var_os("TEST_EMULATOR").into_iter().chain([std::env::current_exe().unwrap().into()]);
    let output = Command::new(words.next().unwrap())
        .args(words)
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(MARK, case)
        .envs(environment.iter().copied())
        .output()
        .unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stdout.contains("1 passed"), "{}\n{stdout}{stderr}", output.status);
    stderr
        .lines()
        .filter(|line| line.starts_with("SKIPPED"))
        .for_each(|line| drop(writeln!(std::io::stderr(), "{line}")));
    Some(output)
}
