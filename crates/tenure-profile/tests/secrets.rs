//! Earlier releases stored whole command lines. Only the program's name may come out of them.

use tenure_profile::{Frame, Identity, Process, Record, file};

fn read(records: impl IntoIterator<Item = Record>) -> Process {
    let mut bytes = Vec::new();
    file::write_header(&mut bytes).and_then(|()| file::write_records(&mut bytes, records)).unwrap();
    file::read(&bytes[..]).unwrap().processes.remove(0)
}

fn started(command: &str) -> Record {
    Record::Process(Box::new(Identity { command: command.into(), ..Identity::default() }))
}

#[test]
fn a_stored_command_is_read_without_its_arguments() {
    for (stored, shown) in [
        ("python job.py --token=X --password X", "python job.py"),
        ("python3.12 -Bu -X key=X -Wignore -- jobs/a.py X", "python3.12 jobs/a.py"),
        (r"python my\ job.py X", r"python my\ job.py"),
        ("python -m serve postgres://u:X@h/d", "python -m serve"),
        ("python -Omserve X", "python -m serve"),
        ("python -c login('X') X", "python -c"),
        ("python -uclogin('X')", "python -c"),
        ("python - X", "python -"),
        ("python --password X", "python"),
        ("python -é X", "python"),
        ("python postgres://u:X@h/d", "python"),
        ("python u:X@h/d", "python"),
        ("python -m token=X", "python -m"),
        ("python lr=0.1/job.py X", "python lr=0.1/job.py"),
        ("server X", "server"),
        ("", ""),
    ] {
        assert_eq!(read([started(stored)]).identity.command, shown);
    }
}

#[test]
fn the_source_of_python_dash_c_is_left_out() {
    let frame = Frame { detail: "login('X')".into(), ..Frame::python("<module>", "<string>", 1) };
    let [first, second] = [frame.clone(), frame].map(|frame| Record::Frame(Box::new(frame)));
    let process = read([started("python -c"), first, second, Record::Detail(1, "login('X')".into())]);
    assert!(process.stacks.frames().iter().all(|frame| frame.detail.is_empty()));
}
