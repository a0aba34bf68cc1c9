//! A temporary folder that goes even if this process is killed.

use std::io;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// Its input ends when this process does.
const SWEEP: &str = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)";

pub struct Scratch {
    folder: TempDir,
    sweeper: Child,
}

impl Scratch {
    pub fn new(folder: TempDir, python: &Path) -> io::Result<Self> {
        let mut command = Command::new(python);
        command.args(["-I", "-S", "-c", SWEEP]).arg(folder.path());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // Ctrl-C reaches a whole group.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        Ok(Self { sweeper: command.spawn()?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.sweeper.kill().and_then(|()| self.sweeper.wait());
    }
}
