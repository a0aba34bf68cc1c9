//! Problems and plans as CSV.

use tenure_formats::problem::{COLUMNS, ProblemFile, write_plan};
use tenure_formats::table::Table;
use tenure_formats::{Error, trace};
use tenure_plan::{Buffer, Gap, Planner, Problem};

fn read_aligned(bytes: &[u8], alignment: u64) -> Result<ProblemFile, Error> {
    ProblemFile::from_table(Table::new("p.csv", bytes, &[COLUMNS, trace::COLUMNS])?, alignment)
}

fn read(text: impl AsRef<[u8]>) -> Problem {
    read_aligned(text.as_ref(), 1).unwrap().problem
}

/// The first fault that reading or planning finds.
fn fault(text: &str) -> String {
    let plan = |file: ProblemFile| Planner::new().plan(&file.problem).map_err(|error| file.explain(&error));
    read_aligned(text.as_bytes(), 1).and_then(plan).unwrap_err().to_string()
}

#[test]
fn files_as_people_save_them_give_the_same_problem() {
    let clean = "id,lower,upper,size\na,0,3,2048\nb,2,5,8\n";
    let expected = [Buffer::new("a", 0..3, 2048), Buffer::new("b", 2..5, 8)];
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16).buffers(), expected);
    for text in [
        clean,
        &clean.replace('\n', "\r\n"),
        &clean.replace('\n', "\n\n"),
        &clean.replace(',', " ; "),
        &clean.replace('\n', "\n\u{feff}"),
        "\u{feff}My model\n\nID,Lower,Upper,Size,Note\n\"a\",0,3,\"2,048\",big\n,,,,\nb,2.0,5,8",
        "size,begin,buffer_id,upper\n2048,0,a,3\n8,2,b,5\n",
        "buffer,start,end,size\na,0,2,2048\nb,2,4,8\n",
        "id,lower,upper,size,alignment,hint,gaps,offset\na,0,3,2048,1,-1,,\nb,2,5,8\n",
    ] {
        assert_eq!(read(text).buffers(), expected, "{text:?}");
    }
}

#[test]
fn every_optional_column_is_read() {
    let problem = read(
        "id,start,end,size,alignment,hint,gaps,offset,parent,parent_offset,overlaps\n\
         part,0,0,4,,,,,the whole,8,\n\
         the whole,0,4,16,8,,,32,,,\n\
         holed,-9,9,64,,128,-5--3 2-2@8:16,,,,the%20whole@12\n",
    );
    let [part, whole, holed] = problem.buffers() else { panic!("{problem:?}") };
    assert_eq!((part.parent(), part.lifetime()), (Some((1, 8)), 0..1));
    assert_eq!((whole.alignment(), whole.pin()), (8, Some(32)));
    assert_eq!((holed.hint(), holed.gaps()), (Some(128), &[Gap::new(-5..-2), Gap::using(2..3, 8..16)][..]));
    let overlaps: Vec<_> = problem.overlaps().iter().map(|o| (o.below, o.above, o.distance)).collect();
    assert_eq!(overlaps, [(2, 1, 12)]);
}

#[test]
fn a_written_plan_reads_back_whatever_its_ids() {
    let ids = ["a,b", "say \"hi\"", "two\nlines", "#7", "50%20 @x", "é;|", "id", "007", "=1+1"];
    let mut problem = Problem::new();
    for (index, id) in (0..).zip(ids) {
        let buffer = Buffer::new(id, index - 3..index + 2, 100).with_alignment(1 + index as u64 % 2);
        let extras =
            |buffer: Buffer| buffer.with_hint(4).with_gap(Gap::using(-3..-2, 1..9)).with_gap(Gap::new(0..1));
        problem.add(if index == 0 { extras(buffer) } else { buffer }).unwrap();
    }
    problem.nest(8, 1, 0).unwrap();
    (1..6).for_each(|above| problem.permit_overlap(0, above, 10).unwrap());
    let plan = Planner::new().steps(10_000).plan(&problem).unwrap();
    let mut text = Vec::new();
    write_plan(&mut text, &problem, &plan).unwrap();

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("plan.csv"), &text).unwrap();
    let (file, offsets) = ProblemFile::open_plan(&folder.path().join("plan.csv")).unwrap();
    assert_eq!((&file.problem, &offsets[..]), (&problem, plan.offsets()));
    // As a problem, a plan pins every buffer.
    assert_eq!(Planner::new().plan(&read(text)).unwrap().offsets(), plan.offsets());
}

#[test]
fn a_trace_gives_its_lifetimes_in_rows() {
    let trace = "op,id,size,align\nalloc,w,10,\nalloc,x,20,256\nstep,,,\nfree,x,,\nalloc,y,30,\n";
    let expected = [("w", 0..5, 10, 64), ("x", 1..3, 20, 256), ("y", 4..5, 30, 64)]
        .map(|(id, lifetime, size, alignment)| Buffer::new(id, lifetime, size).with_alignment(alignment));
    assert_eq!(read_aligned(trace.as_bytes(), 64).unwrap().problem.buffers(), expected);
}

#[test]
fn a_common_alignment_joins_each_outermost_buffers_own() {
    let text = b"id,lower,upper,size,alignment,parent,parent_offset\na,0,1,9,6,,\nb,0,1,1,,a,3\n";
    let problem = read_aligned(text, 4).unwrap().problem;
    assert_eq!(problem.buffers().iter().map(Buffer::alignment).collect::<Vec<_>>(), [12, 1]);
}

#[test]
fn a_row_of_totals_is_not_taken_for_a_buffer() {
    let rows = "id,lower,upper,size\na,1,3,10\nb,2,4,20\n";
    assert!(
        fault(&format!("{rows}Total,3,7,30\n")).contains("line 4: the row \"Total\" sums the rows above")
    );
    assert_eq!(read(format!("{rows}total,3,7,20\n")).buffers().len(), 3);
}

#[test]
fn faults_name_the_buffer_and_its_line() {
    let header = "id,lower,upper,size,offset,gaps,parent,parent_offset,overlaps\na,0,4,8,0\n\n";
    for (row, words) in [
        ("b,3,3,8", "\"b\" has an empty lifetime"),
        ("b,3,1,8", "\"b\" has a reversed lifetime"),
        ("a,5,6,8", "\"a\" is repeated (see also line 2)"),
        ("b,0,1,18446744073709551615", "overflow 2^60 bytes at buffer \"b\""),
        ("b,0,1,-8", "\"b\": the size \"-8\" is negative"),
        ("b,0,1", "\"b\": the row has no size"),
        (",0,1,8", "the row has no id"),
        ("b,-1,1,8,4", "pinned buffers \"b\" and \"a\" collide at time 0, offset 4 (see also line 2)"),
        ("b,0,9,8,,2:4", "\"b\": the gap \"2:4\" is not like"),
        ("b,0,9,8,,é", "\"b\": the gap \"é\" is not like"),
        ("b,0,1,8,,,a,1", "\"b\", of 8 bytes at offset 1, reaches outside its parent \"a\""),
        ("b,0,1,8,,,z", "\"b\": no row has the id \"z\""),
        ("b,0,1,8,,,b", "\"b\" lies inside itself"),
        ("b,0,1,8,,,,4", "\"b\": the row has a parent_offset but no parent"),
        ("b,0,1,8,,,,,a", "\"b\": the overlap \"a\" is not like"),
    ] {
        let message = fault(&format!("{header}{row}\n"));
        assert!(message.starts_with("p.csv, line 4: ") && message.contains(words), "{message}");
    }
}

#[test]
fn no_id_becomes_a_formula_or_another_id() {
    let ids = [
        "=1+1", "'=1+1", "@a", "-a%41", "\t=1", "a", " a", "a\u{a0}", "a\0", "a\r", "a\n", "'a", "-7", "+b c",
    ];
    let mut problem = Problem::new();
    for (time, id) in (0..).zip(ids) {
        problem.add(Buffer::new(id, time..time + 2, 8)).unwrap();
    }
    problem.nest(11, 0, 0).unwrap();
    [13, 8, 7].into_iter().for_each(|above| problem.permit_overlap(1, above, 4).unwrap());
    let mut text = Vec::new();
    write_plan(&mut text, &problem, &Planner::new().steps(10_000).plan(&problem).unwrap()).unwrap();

    let again = read(&text);
    assert_eq!(again.buffers().iter().map(Buffer::name).collect::<Vec<_>>(), ids);
    assert_eq!((again.buffers()[11].parent(), again.overlaps()), (Some((0, 0)), problem.overlaps()));
    let text = String::from_utf8(text).unwrap();
    let mut cells = text.split([',', '\n']).map(|cell| cell.trim_start_matches('"').trim());
    assert!(cells.all(|cell| !cell.starts_with(['=', '+', '-', '@']) || cell == "-7"), "{text}");
    assert!(text.contains("\n'=1+1,0,2,8,") && !text.contains(['\0', '\r']), "{text}");
}

#[test]
fn an_apostrophe_is_part_of_the_id_unless_the_row_is_marked() {
    let problem = read("id,lower,upper,size\n=a,0,1,8\n'=a,0,1,8\n");
    assert_eq!(problem.buffers().iter().map(Buffer::name).collect::<Vec<_>>(), ["=a", "'=a"]);
    assert!(fault("id,lower,upper,size,ids_escaped\n'50%,0,1,8,1\n").contains("bad % code"));
}

#[test]
fn bytes_that_are_not_utf8_keep_ids_apart() {
    let text = b"id;lower;upper;size\ncaf\xe9;0;1;1\xa0024\ncaf\xe8;0;1;2\x92048\n\
        caf\xc3\xa9;0;1;8\ncaf\xef\xbf\xbd;0;1;8\n";
    let problem = read(text);
    let rows: Vec<_> = problem.buffers().iter().map(|buffer| (buffer.name(), buffer.size())).collect();
    assert_eq!(rows, [("caf\u{fffd}E9", 1024), ("caf\u{fffd}E8", 2048), ("café", 8), ("caf\u{fffd}", 8)]);
}

#[test]
fn lines_are_counted_through_any_ending_and_long_cells() {
    let note = "x".repeat(20_000);
    let text = format!("Title\n\nid,lower,upper,size,note\n\na,0,1,8,\"{note}\n\n\"\n\n\nb,0,1,?,\"\n\"\n");
    for ending in ["\n", "\r\n", "\r"] {
        assert!(fault(&text.replace('\n', ending)).starts_with("p.csv, line 10: "), "{ending:?}");
    }
}
