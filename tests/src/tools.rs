//! Finds the lab's programs, installing them on first use.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// A path inside the checkout.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// The first block of shell commands under a heading of a page of the manual.
pub fn from_docs(page: &str, heading: &str) -> String {
    let text = std::fs::read_to_string(repository("docs").join(page)).unwrap();
    let section = text.split("\n##").find(|section| section.trim_start_matches(['#', ' ']).starts_with(heading));
    let block = section.and_then(|section| section.split_once("```sh\n")?.1.split_once("```"));
    block.unwrap_or_else(|| panic!("{page} has no commands under {heading}")).0.to_owned()
}

/// A command for one of the programs that `scripts/tools` installs.
pub fn tool(name: &str) -> Command {
    static FOLDERS: LazyLock<String> = LazyLock::new(|| {
        let output = Command::new(repository("scripts/tools")).stderr(Stdio::inherit()).output().expect("python3");
        assert!(output.status.success(), "scripts/tools failed");
        String::from_utf8(output.stdout).unwrap()
    });
    let found = env::split_paths(FOLDERS.trim()).map(|folder| folder.join(name)).find(|path| path.exists());
    Command::new(found.unwrap_or_else(|| panic!("scripts/tools did not install {name}")))
}

/// Says that a test cannot run on this machine. In CI that is a failure.
pub fn skip(why: &str) {
    assert!(env::var_os("CI").is_none(), "this test must run in CI, but {why}");
    // Not `eprintln!`, which the test harness hides when a test passes.
    std::io::stderr().write_all(format!("SKIPPED: {why}\n").as_bytes()).unwrap();
}
