//! The page. Its data is JSON, which its script shows only as text.

mod tree;

use std::cmp::Reverse;

use serde::Serialize;
use tenure_profile::{Moment, Place, StackId, Timeline};

use crate::analysis::lines::Part;
use crate::analysis::{Figures, Hint};
use crate::job::Job;
use crate::text;
use tree::Tree;

/// Of a larger job, only this many processes can be chosen: those with the highest peaks.
const MOST_PROCESSES: usize = 24;
/// The most changes in their timelines together.
const MOST_CHANGES: usize = 1_000_000;

#[derive(Serialize)]
struct Data<'a> {
    has_clock: bool,
    duration: u64,
    #[serde(flatten)]
    tree: Tree<'a>,
    /// The whole job comes first.
    scopes: Vec<Scope<'a>>,
}

/// The whole job, or one process.
#[derive(Serialize)]
struct Scope<'a> {
    process: Option<usize>,
    figures: &'a Figures,
    suggestions: Vec<&'a Hint>,
    growth: String,
    /// Whether it was killed, or is running.
    is_unfinished: bool,
    rss_parts: Vec<(&'static str, u64)>,
    /// For each line of the census, what the text says of each of its parts.
    resident_labels: Vec<Vec<String>>,
    views: Vec<View>,
}

/// One place.
#[derive(Serialize)]
struct View {
    place: String,
    sites: Vec<(StackId, u32, bool)>,
    /// For each moment: its time, then pairs of a site and the bytes that it gains.
    moments: Vec<Vec<i64>>,
    /// Pairs of a time and RSS, less files.
    rss: Vec<(u64, u64)>,
    /// Pairs of a time and the number of the step that ends then.
    steps: Vec<(u64, u64)>,
    end: u64,
}

pub fn html(job: &Job, figures: &Figures) -> String {
    let mut chosen: Vec<_> = (0..job.processes.len()).filter(|_| job.processes.len() > 1).collect();
    chosen.sort_by_key(|&at| {
        Reverse((figures.processes[at].resident_bytes, figures.processes[at].peak_live_bytes))
    });
    let mut changes = 0;
    let has_room = |&index: &usize| {
        let timelines = job.processes[index].accounts.iter().map(|account| account.timeline());
        let own: usize =
            timelines.flat_map(|it| (0..it.moments().len()).map(|moment| it.changes(moment).len())).sum();
        changes += own;
        changes - own < MOST_CHANGES
    };
    let mut chosen: Vec<_> = chosen.into_iter().take(MOST_PROCESSES).take_while(has_room).collect();
    chosen.sort_unstable();
    let parts: Vec<_> = chosen
        .into_iter()
        .map(|index| (index, job.only(index)))
        .map(|(index, it)| (index, Figures::of(&it, None), it))
        .collect();

    let (mut tree, starts) = (Tree::default(), job.starts());
    let mut scopes = vec![Scope::new(&mut tree, job, figures, None, 0)];
    scopes.extend(
        parts
            .iter()
            .map(|(index, figures, job)| Scope::new(&mut tree, job, figures, Some(*index), starts[*index])),
    );
    let data = Data { has_clock: job.has_clock, duration: job.duration(), tree, scopes };
    // Without `<`, no text can end the element that the data is in.
    let data = serde_json::to_string(&data).unwrap_or_default().replace('<', "\\u003c");
    let scripts = [
        include_str!("model.js"),
        include_str!("elements.js"),
        include_str!("cards.js"),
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

impl<'a> Scope<'a> {
    /// The job begins at `start`, on the page's clock.
    fn new(
        tree: &mut Tree<'a>,
        job: &'a Job,
        figures: &'a Figures,
        process: Option<usize>,
        start: u64,
    ) -> Self {
        let label = |part: &Part| {
            Some(part.origin.label())
                .filter(|it| !it.is_empty())
                .unwrap_or(part.origin.content.label().into())
        };
        Self {
            process,
            figures,
            suggestions: figures.suggestions(),
            growth: text::growth(figures),
            is_unfinished: job.leaders.iter().any(|&leader| job.processes[leader].ending.is_none()),
            rss_parts: figures.parts(),
            resident_labels: figures
                .census
                .resident
                .iter()
                .map(|line| line.parts.iter().map(label).collect())
                .collect(),
            views: job.accounts().into_iter().map(|place| View::new(tree, job, place, start)).collect(),
        }
    }
}

impl View {
    fn new<'a>(tree: &mut Tree<'a>, job: &'a Job, place: Place, start: u64) -> Self {
        let sum = job.sum(place);
        let widest = if job.accounts().contains(&Place::Process) { Place::Process } else { Place::Host };
        let samples = job.processes.iter().filter(|_| job.processes.len() == 1 && place == widest);
        let stepper = job.processes.iter().zip(job.starts()).max_by_key(|(process, _)| process.steps);
        Self {
            place: if place == Place::Process { "all memory".to_owned() } else { place.to_string() },
            sites: sum
                .sites
                .iter()
                .map(|&(index, site)| tree.site(&job.processes[index], site.stack))
                .collect(),
            moments: moments(&sum.timeline, start),
            rss: samples
                .flat_map(|it| &it.resident)
                .map(|it| (start + it.time, it.total() - it.files))
                .collect(),
            steps: stepper
                .iter()
                .flat_map(|&(it, own)| {
                    it.step_times.iter().map(move |&(time, step)| (start + own + time, step))
                })
                .collect(),
            end: start + job.duration(),
        }
    }
}

fn moments(timeline: &Timeline, start: u64) -> Vec<Vec<i64>> {
    let row = |(index, moment): (usize, &Moment)| {
        let changes = timeline.changes(index).iter().flat_map(|&(site, bytes)| [site.into(), bytes]);
        [(start + moment.time) as i64].into_iter().chain(changes).collect()
    };
    timeline.moments().iter().enumerate().map(row).collect()
}
