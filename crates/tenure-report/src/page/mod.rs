//! The page. Its data is JSON, which its script shows only as text.

use foldhash::HashMap;
use serde::Serialize;
use tenure_profile::{Frame, FrameKind, Process, StackId, Timeline};

use crate::analysis::Figures;
use crate::analysis::lines::Origin;
use crate::job::Job;

/// Of a larger job, only this many processes have a timeline of their own: those with the highest peaks.
const MOST_PROCESSES: usize = 24;
/// The most changes in those timelines together.
const MOST_CHANGES: usize = 1_000_000;

#[derive(Serialize)]
struct Data<'a> {
    figures: &'a Figures,
    rss_parts: Vec<(&'static str, u64)>,
    has_clock: bool,
    duration: u64,
    #[serde(flatten)]
    tree: Tree<'a>,
    views: Vec<View>,
}

/// The stacks of all processes, with equal ones merged.
#[derive(Default, Serialize)]
struct Tree<'a> {
    /// Kind, name, file, line, detail, and whether it is the user's.
    frames: Vec<(FrameKind, &'a str, &'a str, u32, &'a str, bool)>,
    /// For stack 1 and on: its caller and its frame.
    stacks: Vec<(StackId, u32)>,
    /// What the text report says of a site, after its line.
    labels: Vec<String>,
    #[serde(skip)]
    frame_numbers: HashMap<&'a Frame, u32>,
    #[serde(skip)]
    stack_numbers: HashMap<(StackId, u32), StackId>,
    #[serde(skip)]
    label_numbers: HashMap<String, u32>,
}

/// One place of one process, or of all.
#[derive(Serialize)]
struct View {
    place: String,
    process: Option<usize>,
    /// Each site's stack, label and process.
    sites: Vec<(StackId, u32, usize)>,
    /// For each moment: its time, then pairs of a site and the bytes that it gains.
    moments: Vec<Vec<i64>>,
    /// Pairs of a time and RSS.
    rss: Vec<(u64, u64)>,
}

pub fn html(job: &Job, figures: &Figures) -> String {
    let (mut tree, mut views, starts) = (Tree::default(), Vec::new(), job.starts());
    let rss = |index: usize, place| {
        let samples = job.processes[index].resident.iter().filter(|_| place == tenure_profile::Place::Host);
        samples.map(|sample| (starts[index] + sample.time, sample.total())).collect()
    };
    for place in job.places() {
        let sum = job.sum(place);
        let sites = sum
            .sites
            .iter()
            .map(|&(index, site)| tree.site(&job.processes[index], site.stack, index))
            .collect();
        let rss = if job.processes.len() == 1 { rss(0, place) } else { Vec::new() };
        views.push(View {
            place: place.to_string(),
            process: None,
            sites,
            moments: moments(&sum.timeline, 0),
            rss,
        });
    }
    let mut shown: Vec<_> = (0..job.processes.len()).filter(|_| job.processes.len() > 1).collect();
    shown.sort_by_key(|&index| std::cmp::Reverse(figures.processes[index].peak_live_bytes));
    let mut changes = 0;
    for index in shown.into_iter().take(MOST_PROCESSES) {
        let process = &job.processes[index];
        for account in process.accounts.iter().filter(move |_| changes < MOST_CHANGES) {
            let sites = account.sites().iter().map(|site| tree.site(process, site.stack, index)).collect();
            let (place, moments) = (account.place, moments(account.timeline(), starts[index]));
            changes += moments.iter().map(|moment| moment.len() / 2).sum::<usize>();
            views.push(View {
                place: place.to_string(),
                process: Some(index),
                sites,
                moments,
                rss: rss(index, place),
            });
        }
    }
    let rss_parts = figures.rss.iter().flat_map(|rss| rss.parts()).collect();
    let data = Data { figures, rss_parts, has_clock: job.has_clock, duration: job.duration(), tree, views };
    // Without `<`, no text can end the element that the data is in.
    let data = serde_json::to_string(&data).unwrap_or_default().replace('<', "\\u003c");
    let scripts = [
        include_str!("model.js"),
        include_str!("chart.js"),
        include_str!("moment.js"),
        include_str!("page.js"),
    ];
    format!(
        "{}<style>\n{}</style>\n{}<script type=\"application/json\" id=\"data\">{data}</script>\n<script>\n\"use strict\";\n{}</script>\n",
        include_str!("head.html"),
        include_str!("page.css"),
        include_str!("body.html"),
        scripts.join("\n")
    )
}

fn moments(timeline: &Timeline, start: u64) -> Vec<Vec<i64>> {
    let row = |(index, moment): (usize, &tenure_profile::Moment)| {
        let changes = timeline.changes(index).iter().flat_map(|&(site, bytes)| [site.into(), bytes]);
        [(start + moment.time) as i64].into_iter().chain(changes).collect()
    };
    timeline.moments().iter().enumerate().map(row).collect()
}

impl<'a> Tree<'a> {
    fn site(&mut self, process: &'a Process, stack: StackId, index: usize) -> (StackId, u32, usize) {
        let frames: Vec<_> =
            crate::analysis::lines::frames(&process.stacks, stack).filter(|it| is_shown(it)).collect();
        let merged = frames.into_iter().rev().fold(0, |caller, frame| {
            let number = *self.frame_numbers.entry(frame).or_insert_with(|| {
                self.frames.push((
                    frame.kind,
                    &frame.name,
                    &frame.file,
                    frame.line,
                    &frame.detail,
                    frame.is_own(),
                ));
                self.frames.len() as u32 - 1
            });
            *self.stack_numbers.entry((caller, number)).or_insert_with(|| {
                self.stacks.push((caller, number));
                self.stacks.len() as StackId
            })
        });
        let label = *self.label_numbers.entry(Origin::of(&process.stacks, stack).label()).or_insert_with_key(
            |label| {
                self.labels.push(label.clone());
                self.labels.len() as u32 - 1
            },
        );
        (merged, label, index)
    }
}

/// Each call of a module passes through the same frames of PyTorch's, which say nothing.
fn is_shown(frame: &Frame) -> bool {
    let is_plumbing = frame.name.contains("_call_impl") && frame.file.ends_with("module.py");
    frame.kind != FrameKind::Recorded && !is_plumbing && !frame.file.starts_with("<frozen ")
}
