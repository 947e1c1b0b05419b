//! The planted faults are patches, which rot when the code under them changes.

use std::path::Path;
use std::process::Command;

#[test]
fn every_planted_fault_still_applies() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = root.join("tests/planted").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let patches: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|it| it == "patch")).collect();
    assert!(patches.len() >= 17);
    for patch in patches {
        let mut git = Command::new("git");
        git.current_dir(&root).args(["apply", "--unidiff-zero", "--check"]).arg(&patch);
        assert!(git.status().unwrap().success(), "{} must be brought up to date", patch.display());
    }
}
