//! A temporary folder in which to run commands that end by themselves.

use std::path::PathBuf;
use std::process::Command;

pub const INIT: &str = "init --out out --router api.example --coordinator one.example \
    --storage a=a1.example,a=a2.example b=b1.example b=b2.example c=one.example c=[::2]:7100";

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// What `sextant` printed, or if it failed, what it complained of.
    pub fn run(&self, arguments: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sextant"));
        command.current_dir(self.0.path()).env_clear().args(arguments.split_whitespace());
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    #[track_caller]
    pub fn assert_refused(&self, arguments: &str, words: &str) -> String {
        let complaint = self.run(arguments).expect_err(words);
        assert!(complaint.contains(words), "no {words:?} in {complaint:?}");
        complaint
    }
}
