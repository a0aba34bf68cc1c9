//! `--compare`: runs a job with tenure and without it, and measures both from outside.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use tenure_os::clock::thread_time;
use tenure_os::family::{self, Ended};
use tenure_os::files;

use super::failure::Failure;
use crate::{job, ram};

/// How often a job's processes are measured. Measuring takes at most a hundredth of the time.
const INTERVAL: Duration = Duration::from_millis(50);
const PAUSE: u32 = 100;
const STOPS: [i32; 3] = [SIGINT, SIGQUIT, SIGTERM];

struct Run {
    ended: Ended,
    time: Duration,
    /// By a signal to us or to the job, which may have handled it and ended well.
    was_stopped: bool,
}

/// Returns the first exit status that is not 0.
pub fn run(ours: Command, plain: Command) -> Result<u8, Failure> {
    let mut signals = Signals::new(STOPS).map_err(Failure::usage)?;
    let (position, piped) = (files::input_position(), files::piped_input());
    // tenure goes first, so a cold disk cache counts against it.
    let variable = |name| ours.get_envs().find(|it| it.0 == name)?.1;
    let job = variable(ram::VARIABLE).and(variable(job::VARIABLE));
    let peak_with_cache = job.map(|job| tenure_spill::watch_peak(job.as_encoded_bytes()));
    let mut runs = vec![measure(ours, &mut signals)?];
    // RSS lacks the spill file's page cache.
    runs[0].ended.peak_bytes = runs[0].ended.peak_bytes.max(peak_with_cache.map_or(0, |peak| peak()));
    // A second run would then get other input, and could write its result over the first one's.
    let has_read = piped.is_some_and(|before| files::piped_input().unwrap_or(0) < before);
    if !has_read && !runs[0].was_stopped {
        position.into_iter().for_each(files::rewind_input);
        runs.push(measure(plain, &mut signals)?);
    }
    let _ = io::stderr().write_all(table(&runs).as_bytes());
    if has_read {
        return Err(Failure::usage("the job read from a pipe, so it was not run again; use < FILE"));
    }
    let failed = runs.iter().map(|run| run.ended.status).find(|status| !status.success());
    Ok(failed.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal))).unwrap_or(0)
        as u8)
}

fn measure(mut command: Command, signals: &mut Signals) -> Result<Run, Failure> {
    let start = Instant::now();
    let pid = command.spawn().map_err(|error| Failure::to_start(&command, &error))?.id();
    let (sender, end) = mpsc::channel();
    thread::spawn(move || sender.send((family::wait(pid), start.elapsed())));
    let (mut peak, mut was_stopped, mut due) = (0, false, start);
    let (ended, time) = loop {
        // The terminal sends the others to the job too, which decides when to end.
        for signal in signals.pending() {
            was_stopped = true;
            (signal == SIGTERM).then(|| family::terminate(pid));
        }
        if due <= Instant::now() {
            let (before, members) = (thread_time(), family::members(pid));
            if members.len() > 1 {
                peak = peak.max(members.into_iter().filter_map(family::proportional_bytes).sum());
            }
            due = Instant::now() + (thread_time() - before) * PAUSE;
        }
        match end.recv_timeout(INTERVAL) {
            Err(RecvTimeoutError::Timeout) => {}
            outcome => break outcome.map_err(Failure::usage)?,
        }
    };
    let mut ended = ended.map_err(Failure::usage)?;
    ended.peak_bytes = ended.peak_bytes.max(peak);
    was_stopped |=
        signals.pending().count() > 0 || ended.status.signal().is_some_and(|it| STOPS.contains(&it));
    Ok(Run { ended, time, was_stopped })
}

fn table(runs: &[Run]) -> String {
    let has_failed = runs.iter().any(|run| !run.ended.status.success());
    let line = |label: &str, cells: Vec<String>| {
        let cells: String = cells.iter().map(|cell| format!("{cell:>14}")).collect();
        format!("{label:<16}{cells}\n")
    };
    let row = |label, figure: fn(&Run) -> f64, show: fn(f64) -> String| {
        let figures: Vec<_> = runs.iter().map(figure).collect();
        let change = match figures[..] {
            [ours, plain] if plain > 0.0 && !has_failed => {
                Some(format!("{:+.0}%", (ours / plain - 1.0) * 100.0))
            }
            _ => None,
        };
        line(label, figures.into_iter().map(show).chain(change).collect())
    };
    let ending = |run: &Run| match run.ended.status.signal() {
        Some(signal) => format!("signal {signal}"),
        None => format!("status {}", run.ended.status.code().unwrap_or(0)),
    };
    let seconds = |seconds| format!("{seconds:.2} s");
    [
        line("", ["tenure", "without"].map(String::from)[..runs.len()].to_vec()),
        row("time", |run| run.time.as_secs_f64(), seconds),
        row("processor time", |run| run.ended.processor_time.as_secs_f64(), seconds),
        row(
            "peak memory",
            |run| run.ended.peak_bytes as f64 / f64::from(1 << 20),
            |it| format!("{it:.1} MiB"),
        ),
        if has_failed { line("ended with", runs.iter().map(ending).collect()) } else { String::new() },
    ]
    .concat()
}
