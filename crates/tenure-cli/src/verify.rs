//! `tenure verify`: checks a plan from any planner.

use std::path::PathBuf;

use tenure::ByteSize;
use tenure::plan::ErrorKind;
use tenure_formats::problem::ProblemFile;

use crate::failure::Failure;
use crate::output::{self, count};

#[derive(clap::Args)]
pub struct Arguments {
    /// A CSV file with the columns id,lower,upper,size,offset
    plan: PathBuf,
    /// Also require the arena to be no larger than this, such as 512KiB
    #[arg(long, value_name = "SIZE")]
    capacity: Option<ByteSize>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (file, offsets) = ProblemFile::open_plan(&arguments.plan)?;
    let plan = file.problem.verify(offsets).map_err(|error| match error.kind() {
        ErrorKind::InvalidPlan => Failure::negative(file.explain(&error)),
        _ => file.explain(&error).into(),
    })?;
    let (name, buffers, bytes) = (arguments.plan.display(), file.problem.buffers(), plan.arena_bytes());
    if let Some(ByteSize(capacity)) = arguments.capacity
        && let Some((buffer, _)) = buffers.iter().zip(plan.offsets()).find(|(b, at)| *at + b.size() == bytes)
        && bytes > capacity
    {
        let id = tenure_formats::quoted(buffer.name());
        return Err(Failure::negative(format!(
            "{name}: buffer {id} ends at {bytes}, above the capacity of {capacity}"
        )));
    }
    output::print(&format!(
        "{name}: valid, {} buffers in {} bytes",
        count(buffers.len() as u64),
        count(bytes)
    ))
}
