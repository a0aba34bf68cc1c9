//! What would help, each with the peak that it would give.

mod faults;
mod hint;
mod keepers;
mod model;
mod training;

use std::cmp::Reverse;

use tenure::ByteSize;
use tenure_profile::Place;

use super::leaks::Pile;
use super::lines::Location;
use super::ram::Estimate;
use crate::job::Job;
pub use hint::Hint;
use model::Model;

/// What the user wants to fit in, with the estimate for `--ram` of that size.
pub struct Target<'a> {
    pub bytes: u64,
    pub estimate: Option<&'a Estimate>,
}

/// Returns the program's faults; and those with the trade-offs, from the one that saves most. `leading` is the place that
/// the advice is for.
pub fn give(
    job: &Job,
    piles: &[Pile<'_>],
    job_bytes: Option<u64>,
    leading: Place,
    target: Option<Target<'_>>,
) -> [Vec<Hint>; 2] {
    let (mut hints, mut advice, places) = (Vec::new(), Vec::new(), job.accounts());
    let size = target.as_ref().map(|target| target.bytes);
    // The whole process's account has the host's tensors too.
    for &place in places.iter().filter(|&&it| it != Place::Host || !places.contains(&Place::Process)) {
        let is_host = !matches!(place, Place::Device(_));
        let mut model = Model::new(job, place, job_bytes.filter(|_| is_host));
        let mut found = keepers::hints(job, &model, piles);
        found.extend(faults::hints(job, &model));
        hints.extend(found.iter().cloned());
        if place.to_string() == leading.to_string() && size.is_none_or(|size| size < model.total) {
            // A smaller batch only slows a leak.
            for pile in piles {
                model
                    .number(pile.process, pile.growth.site.stack)
                    .into_iter()
                    .for_each(|it| model.sources[it].purpose.is_activation = false);
            }
            found.extend(training::trade_offs(&model, size));
            found.extend(target.as_ref().filter(|_| is_host).and_then(|target| spilling(&model, target)));
            advice.extend(found.into_iter().filter(|hint| model.is_worth(hint.saved_bytes)));
        }
    }
    hints.sort_by_key(|hint| Reverse(hint.bytes));
    advice.sort_by_key(|hint| Reverse(hint.saved_bytes));
    for hint in hints.iter_mut().chain(&mut advice) {
        hint.reaches = size.map(|size| hint.predicted_bytes <= size);
    }
    [hints, advice]
}

fn spilling(model: &Model<'_>, target: &Target<'_>) -> Option<Hint> {
    let seconds = target.estimate?.seconds?;
    let text = format!(
        "Run it with --ram {}MiB, which keeps idle memory on disk. The program and its results do not change, and it should take \
         {seconds:.0} s, and write {}.",
        target.bytes >> 20,
        ByteSize(target.estimate?.written_bytes)
    );
    Some(Hint::new("ram", Location::default(), [model.total, target.bytes], text))
}
