//! `scripts/release`, against the Distribution registry on loopback. The rehearsal runs the image of the real binary.

use std::process::Command;

use lab::{Output, Process, Scratch, free_port, repository, skip, tool};
use serde_json::{Value, json};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A static program that prints this version, and a copy that says in its header that it is for the other architecture.
async fn programs(scratch: &Scratch) -> [String; 2] {
    let source =
        scratch.write("main.c", format!("#include <stdio.h>\nint main() {{ puts(\"kube-approver {VERSION}\"); }}"));
    Process::run(Command::new("cc").args(["-static", &source, "-o", &scratch.path("own")])).await.expect(0, "");
    let mut foreign = std::fs::read(scratch.path("own")).unwrap();
    foreign[18] ^= 62 ^ 183;
    [scratch.path("own"), scratch.write("foreign", foreign)]
}

async fn release(scratch: &Scratch, arguments: &str) -> Output {
    let mut command = Command::new(repository("scripts/release"));
    command.env("GITHUB_REPOSITORY_OWNER", "Some-Owner").args(["--out", &scratch.path("dist")]);
    Process::run(command.args(arguments.split(' '))).await
}

async fn output_of(name: &str, arguments: &str) -> String {
    Process::run(tool(name).args(arguments.split(' '))).await.expect(0, "").stdout.clone()
}

#[tokio::test]
async fn one_run_pushes_an_image_for_both_architectures_and_a_chart_that_uses_it() {
    if Command::new("docker-registry").arg("--version").output().is_err() {
        return skip("docker-registry is not installed");
    }
    let (scratch, host) = (Scratch::default(), format!("127.0.0.1:{}", free_port()));
    let config = json!({"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": host}});
    let registry = Process::spawn(
        Command::new("docker-registry").args(["serve", &scratch.write("config.yml", config.to_string())]),
    );
    registry.says("listening on").await;
    let [own, foreign] = programs(&scratch).await;
    let (both, image) = (format!("--binary {own} --binary {foreign}"), format!("{host}/team/kube-approver:{VERSION}"));
    let push = format!("--registry {host}/team --push");

    for (arguments, cause) in [
        (format!("{both} --tag v9.9.9"), "the tag v"),
        (format!("{both} --binary {own}"), "the only one"),
        ("--binary /bin/sh".to_owned(), "not linked statically"),
        (format!("--binary {}", scratch.path("main.c")), "must be a Linux program"),
    ] {
        release(&scratch, &format!("{push} {arguments}")).await.expect(1, cause);
    }
    assert_eq!(output_of("crane", &format!("catalog {host}")).await, "");

    release(&scratch, &format!("{push} {both} --tag v{VERSION}")).await.expect(0, "pushed");
    let index: Value = output_of("crane", &format!("manifest {image}")).await.parse().unwrap();
    for (entry, (architecture, machine)) in
        index["manifests"].as_array().unwrap().iter().zip([("amd64", 62), ("arm64", 183)])
    {
        assert_eq!(entry["platform"], json!({"os": "linux", "architecture": architecture}));
        let unpacked = scratch.path(architecture);
        output_of("crane", &format!("export --platform linux/{architecture} {image} {unpacked}.tar")).await;
        Process::run(Command::new("tar").args(["-xf", &format!("{unpacked}.tar"), "-C", &scratch.path("")]))
            .await
            .expect(0, "");
        assert_eq!(std::fs::read(scratch.path("usr/local/bin/kube-approver")).unwrap()[18], machine);
    }
    assert_eq!(index["manifests"].as_array().unwrap().len(), 2);
    let chart = format!("oci://{host}/team/charts/kube-approver");
    assert!(
        output_of("helm", &format!("template {chart} --plain-http --set config.cloud=none")).await.contains(&image)
    );

    let read = |file: &str| std::fs::read_to_string(scratch.path(&format!("dist/{file}"))).unwrap();
    let sums =
        Process::run(Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(scratch.path("dist"))).await;
    assert_eq!(sums.expect(0, "linux-arm64.tar.gz: OK").stdout.lines().count(), 9);
    for (released, kept) in [("", "manifests"), ("-serving", "serving")] {
        let kept = std::fs::read_to_string(repository(&format!("deploy/{kept}.yaml"))).unwrap();
        let expected = kept.replace(&format!("kube-approver:{VERSION}"), &image);
        assert_eq!(read(&format!("kube-approver-{VERSION}{released}.yaml")), expected);
    }
    let bill: Value = read(&format!("kube-approver-{VERSION}.cdx.json")).parse().unwrap();
    let has = |name: &str| bill["components"].as_array().unwrap().iter().any(|it| it["name"] == name);
    assert_eq!(
        ["rustls", "aws-sdk-ec2", "approver-core", "proptest", "lab"].map(has),
        [true, true, true, false, false]
    );

    release(&scratch, &both).await.expect(0, "SHA256SUMS");
    assert!(read("README.md").contains("/some-owner/charts/kube-approver"));
}
