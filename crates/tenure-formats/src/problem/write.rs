use std::collections::HashMap;
use std::io::{self, Write};

use tenure_plan::{Buffer, Plan, Problem};

use super::escape;
use super::lists::{cell, format_gap, format_overlap};

/// Writes the problem, with only the optional columns that it uses, and each buffer's offset last.
pub fn write_plan(out: &mut dyn Write, problem: &Problem, plan: &Plan) -> io::Result<()> {
    let buffers = problem.buffers();
    let mut overlaps: HashMap<usize, String> = HashMap::new();
    for overlap in problem.overlaps() {
        let entry = format_overlap(buffers[overlap.above].name(), overlap.distance);
        overlaps.entry(overlap.below).and_modify(|list| list.extend([" ", &entry])).or_insert(entry);
    }
    // A row's cells that hold ids: its own, its parent's, and those that it overlaps.
    let ids = |index: usize| {
        let parent = buffers[index].parent().map(|(parent, _)| buffers[parent].name());
        [Some(buffers[index].name()), parent, overlaps.get(&index).map(String::as_str)]
    };
    let is_escaped = |index| ids(index).into_iter().flatten().any(escape::is_needed);
    let id = |index, which: usize| {
        let text = ids(index)[which]?;
        Some(if is_escaped(index) { escape::escaped(text) } else { text.into() }.into_owned())
    };
    type Cell<'a> = &'a dyn Fn(usize, &Buffer) -> Option<String>;
    let optional: [(&str, &str, Cell); 7] = [
        ("alignment", "1", &|_, buffer| (buffer.alignment() > 1).then(|| buffer.alignment().to_string())),
        ("hint", "-1", &|_, buffer| Some(buffer.hint()?.to_string())),
        ("gaps", "", &|_, buffer| buffer.gaps().iter().map(format_gap).reduce(|all, next| all + " " + &next)),
        ("parent", "", &|index, _| id(index, 1)),
        ("parent_offset", "", &|_, buffer| Some(buffer.parent()?.1.to_string())),
        ("overlaps", "", &|index, _| id(index, 2)),
        (escape::COLUMN, "0", &|index, _| is_escaped(index).then(|| "1".into())),
    ];
    let is_used =
        |value: Cell| buffers.iter().enumerate().any(|(index, buffer)| value(index, buffer).is_some());
    let columns: Vec<_> = optional.into_iter().filter(|(.., value)| is_used(value)).collect();

    write!(out, "id,lower,upper,size")?;
    columns.iter().try_for_each(|(heading, ..)| write!(out, ",{heading}"))?;
    writeln!(out, ",offset")?;
    for (index, (buffer, offset)) in buffers.iter().zip(plan.offsets()).enumerate() {
        let (name, lifetime) = (id(index, 0).unwrap_or_default(), buffer.lifetime());
        write!(out, "{},{},{},{}", cell(&name), lifetime.start, lifetime.end, buffer.size())?;
        for (_, default, value) in &columns {
            write!(out, ",{}", cell(value(index, buffer).as_deref().unwrap_or(default)))?;
        }
        writeln!(out, ",{offset}")?;
    }
    Ok(())
}
