//! Reading traces, clean, as people save them, and broken.

use std::io::Read;

use tenure_formats::Error;
use tenure_formats::table::Table;
use tenure_formats::trace::{COLUMNS, Event, Trace};

const CLEAN: &str = "op,id,size\nalloc,a,1024\nalloc,b,2000000\nstep,,\nfree,a,\nalloc,c,8\n";

fn read(input: impl Read) -> Result<Trace, Error> {
    Trace::from_table(Table::new("t.csv", input, &[COLUMNS])?)
}

fn assert_like_clean(form: &str, bytes: &[u8]) {
    let trace = read(bytes).unwrap_or_else(|error| panic!("{form}: {error}"));
    let events = [Event::Alloc(0), Event::Alloc(1), Event::Step, Event::Free(0), Event::Alloc(2)];
    assert_eq!(trace.events, events, "{form}");
    let blocks: Vec<_> = trace.blocks.iter().map(|block| (&*block.id, block.size)).collect();
    assert_eq!(blocks, [("a", 1024), ("b", 2_000_000), ("c", 8)], "{form}");
    assert_eq!(trace.peak_live_bytes, 2_001_024, "{form}");
}

#[test]
fn saved_and_typed_forms_read_like_the_clean_file() {
    let forms = [
        ("clean", CLEAN.to_owned()),
        ("BOM", format!("\u{feff}{CLEAN}")),
        ("CRLF", CLEAN.replace('\n', "\r\n")),
        ("CR", CLEAN.replace('\n', "\r")),
        ("semicolons", format!("sep=;\n{}", CLEAN.replace(',', ";"))),
        ("tabs", CLEAN.replace(',', "\t")),
        ("case", CLEAN.replace("op,id,size", "Op,ID,SIZE").replace("alloc", "ALLOC")),
        ("spaces", CLEAN.replace(',', " , ")),
        ("blank rows", CLEAN.replace('\n', "\n\n,,\n  \n")),
        ("title", format!("My \"trace, run 2\n\n{CLEAN}")),
        ("comments", CLEAN.replace("step", "# warm now\nstep")),
        ("short rows", CLEAN.replace(",,\n", "\n").replace(",\n", "\n")),
        ("padding", CLEAN.replace('\n', ",,\n")),
        ("no last newline", CLEAN.trim_end().to_owned()),
        ("header again", CLEAN.replace("step", "op,id,size\nstep")),
        ("quotes", CLEAN.replace(",a,", ",\"a\",")),
        ("thousands", CLEAN.replace("2000000", "\"2,000,000\"").replace("1024", "\"1,024.00\"")),
        ("points", CLEAN.replace(',', ";").replace("2000000", "2.000.000").replace("1024", "1024,0")),
        ("notes", CLEAN.replace("size", "size,note").replace("1024", "1024,\"two\n\"\"lines\"\"\"")),
    ];
    for (form, text) in forms {
        assert_like_clean(form, text.as_bytes());
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_like_clean("UTF-16", &utf16);
    assert_like_clean("Windows-1252", &[b"caf\xe9\n", CLEAN.as_bytes()].concat());
}

#[test]
fn optional_columns_are_read() {
    let trace = read(&b"size,op,id,zeroed,align,stream\n8,alloc,0,1,4096,7\n8,alloc,1,,,\n"[..]).unwrap();
    let options: Vec<_> = trace.blocks.iter().map(|block| (block.align, block.zeroed)).collect();
    assert_eq!(options, [(4096, true), (1, false)]);
}

#[test]
fn a_bad_row_is_named_with_its_cause() {
    let cases = [
        ("free,z,", "the id \"z\" is unknown"),
        ("alloc,b,1", "repeated: line 3"),
        ("alloc,a,1", "repeated: line 2"),
        ("free,a,", "freed twice: line 5"),
        ("alloc,d,99999999999999999999", "too large"),
        ("alloc,d,18446744073709551615", "too large"),
        ("alloc,d,-1", "negative"),
        ("alloc,d,1.5", "not a whole number"),
        ("alloc,d,1.024", "fraction or thousands"),
        ("alloc,d,1.23457E+11", "rounded"),
        ("alloc,d,1,024", "has no column"),
        ("alloc,d", "no size"),
        ("free", "no id"),
        ("all", "not alloc, free or step"),
        ("alloc,\"d,1\nstep,,", "never closed"),
    ];
    for (row, cause) in cases {
        let message = read(format!("{CLEAN}{row}\n").as_bytes()).unwrap_err().to_string();
        assert!(message.starts_with("t.csv, line 7: ") && message.contains(cause), "{row}: {message}");
    }
}

#[test]
fn other_files_are_refused() {
    let cause = |bytes: &[u8]| read(bytes).unwrap_err().cause;
    assert!(cause(b"").contains("op,id,size"));
    assert!(cause(b"a,b\n1,2\n").contains("op,id,size"));
    assert!(cause(b"op,id,size,Size\n").contains("two columns"));
    assert!(cause(b"PK\x03\x04\x00").contains("not CSV text"));
}

#[test]
fn endless_input_is_refused() {
    assert!(read(std::io::repeat(b'x')).unwrap_err().cause.contains("at most 1048576 bytes"));
    assert!(read(std::io::repeat(b'\n')).unwrap_err().cause.contains("no header"));
    let open_quote = b"op,id,size\nalloc,\"".chain(std::io::repeat(b'\n'));
    assert!(read(open_quote).unwrap_err().cause.contains("at most 1048576 bytes"));
}
