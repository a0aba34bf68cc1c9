use std::collections::HashMap;
use std::io::{self, Write};

use tenure_plan::{Buffer, Plan, Problem};

use super::lists::{cell, format_gap, format_overlap};

/// Writes the problem, with only the optional columns that it uses, and each buffer's offset last.
pub fn write_plan(out: &mut dyn Write, problem: &Problem, plan: &Plan) -> io::Result<()> {
    let buffers = problem.buffers();
    let mut overlaps: HashMap<usize, Vec<String>> = HashMap::new();
    for overlap in problem.overlaps() {
        let entry = format_overlap(buffers[overlap.above].name(), overlap.distance);
        overlaps.entry(overlap.below).or_default().push(entry);
    }
    type Cell<'a> = &'a dyn Fn(usize, &Buffer) -> Option<String>;
    let optional: [(&str, &str, Cell); 6] = [
        ("alignment", "1", &|_, buffer| (buffer.alignment() > 1).then(|| buffer.alignment().to_string())),
        ("hint", "-1", &|_, buffer| Some(buffer.hint()?.to_string())),
        ("gaps", "", &|_, buffer| buffer.gaps().iter().map(format_gap).reduce(|all, next| all + " " + &next)),
        ("parent", "", &|_, buffer| Some(buffers[buffer.parent()?.0].name().into())),
        ("parent_offset", "", &|_, buffer| Some(buffer.parent()?.1.to_string())),
        ("overlaps", "", &|index, _| Some(overlaps.get(&index)?.join(" "))),
    ];
    let is_used =
        |value: Cell| buffers.iter().enumerate().any(|(index, buffer)| value(index, buffer).is_some());
    let columns: Vec<_> = optional.into_iter().filter(|(.., value)| is_used(value)).collect();

    write!(out, "id,lower,upper,size")?;
    columns.iter().try_for_each(|(heading, ..)| write!(out, ",{heading}"))?;
    writeln!(out, ",offset")?;
    for (index, (buffer, offset)) in buffers.iter().zip(plan.offsets()).enumerate() {
        let lifetime = buffer.lifetime();
        write!(out, "{},{},{},{}", cell(buffer.name()), lifetime.start, lifetime.end, buffer.size())?;
        for (_, default, value) in &columns {
            write!(out, ",{}", cell(value(index, buffer).as_deref().unwrap_or(default)))?;
        }
        writeln!(out, ",{offset}")?;
    }
    Ok(())
}
