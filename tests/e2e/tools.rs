//! The lab's installer.

use std::process::Command;

use lab::{Process, Scratch, repository};

/// The real one crashes the interpreter's shutdown only now and then.
const RATTLER: &str = "
import atexit, os, types
VirtualPackage = types.SimpleNamespace(detect=list)
async def solve(channels, specs, **_):
    return specs
async def install(records, **_):
    assert records == ['etcd'], 'no such package'
    atexit.register(os.abort)
";

#[tokio::test]
async fn only_an_install_that_did_not_finish_fails() {
    let scratch = Scratch::default();
    scratch.write("rattler.py", RATTLER);
    for (package, code, says) in [("etcd", 0, ""), ("other", 1, "no such package")] {
        let mut tools = Command::new(repository("scripts/tools"));
        tools.args(["--conda", &scratch.path("prefix"), package]).env("PYTHONPATH", scratch.path(""));
        Process::run(&mut tools).await.expect(code, says);
    }
}
