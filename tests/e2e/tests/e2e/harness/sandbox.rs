//! A temporary folder and a process group that both end with their owner, however it ends.
//!
//! Destructors do not run for statics or in a process that is killed. But a dying process always
//! closes its pipes, so a small shell waits on one and does the cleaning.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

const SWEEP: &str = r#"read -r _; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;

pub struct Sandbox {
    folder: PathBuf,
    /// Leads the group, so that its id stays ours while servers come and go.
    anchor: Child,
    sweeper: Child,
}

impl Sandbox {
    pub fn new() -> Sandbox {
        let folder = tempfile::Builder::new().prefix("sextant-e2e-").tempdir().unwrap().keep();
        let waiting = |command: &mut Command| {
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            command.process_group(0).spawn().unwrap()
        };
        let anchor = waiting(&mut Command::new("cat"));
        let group = anchor.id().to_string();
        let sweeper = waiting(Command::new("sh").args(["-c", SWEEP, "sweep", &group]).arg(&folder));
        Sandbox { folder, anchor, sweeper }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A command that runs in the folder and in the group, and writes to the log.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let log = || File::options().create(true).append(true).open(self.log()).unwrap();
        let mut command = Command::new(program);
        command.current_dir(&self.folder).process_group(self.anchor.id() as i32);
        command.stdin(Stdio::null()).stdout(log()).stderr(log());
        // Whoever runs the tests may have a server of their own configured.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"SEXTANT_") {
                command.env_remove(name);
            }
        }
        command
    }

    pub fn log(&self) -> PathBuf {
        self.folder.join("log")
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes a child's input first.
        let _ = self.sweeper.wait();
        let _ = self.anchor.wait();
    }
}
