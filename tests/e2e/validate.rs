//! `validate` on values as teams really keep them, and the chart inside another.

use std::process::Command;

use lab::{Output, Process, Scratch, binary, repository, tool};
use serde_json::{Map, Value};

use crate::chart::CHART;
use crate::usage::NO_AWS;

const BASE: &str = "{config: {aws: {allow: [{asg: workers}]}}}";

async fn validate(contents: &[&str]) -> Output {
    let scratch = Scratch::default();
    let files = contents.iter().enumerate().map(|(n, content)| scratch.write(&format!("{n}.yaml"), content));
    Process::run(binary(NO_AWS).arg("validate").args(files)).await
}

#[tokio::test]
async fn values_are_found_inside_other_files_and_laid_over_each_other() {
    let wrong = BASE.replace("allow", "alow");
    for wrap in [
        "global: {}\nother: {image: x}\nkube-approver: VALUES",
        "kind: HelmRepository\n---\nkind: HelmRelease\nspec: {values: VALUES}",
        "kind: HelmRelease\nspec: {values: {kube-approver: VALUES}}",
        "kind: Application\nspec: {source: {helm: {valuesObject: VALUES}}}",
    ] {
        validate(&[&wrap.replace("VALUES", BASE)]).await.expect(0, "valid Helm values");
        validate(&[&wrap.replace("VALUES", &wrong)]).await.expect(2, "alow");
    }
    for sample in crate::init::samples("operating.md") {
        validate(&[&sample.to_string()]).await.expect(0, "valid Helm values");
    }
    let overlay = "config: {aws: {region: eu-west-1}}";
    let by_variable = "extraArgs: ['--allowed-asgs=$(GROUPS)', --launch-window, '$(WINDOW)']";
    let given = "extraEnv: [{name: A, value: 1h}, {name: WINDOW, value: '$(A)'}, {name: GROUPS, value: workers}]";
    for (files, code, said) in [
        (&[BASE, overlay, "# nothing"][..], 0, "valid Helm values"),
        (&[overlay], 2, "pass the files beneath it"),
        (&["dryRun: true"], 2, "pass the files beneath it"),
        (&[BASE, "config: {aws: {allow: null}}"], 2, "no instance is allowed"),
        (&[BASE, "config: {aws: {allow: [{}]}}"], 2, "allow"),
        (&[BASE, "config: {maxExpiration: forever}"], 2, "forever"),
        (&[BASE, "aws: {region: eu-west-1}"], 2, "1.yaml: it has no values of this chart"),
        (&[&format!("gate: {BASE}")], 2, "pass that part alone"),
        (&["kind: HelmRelease\nspec: {valuesFrom: []}"], 2, "pass those values"),
        (&[by_variable, given], 0, "valid Helm values"),
        (&[by_variable, &given.replace("1h", "soon")], 2, "soon"),
        (&[BASE, by_variable], 0, "--launch-window $(WINDOW)"),
        (&[by_variable], 2, "whose extraEnv has its value"),
        (&[BASE, "extraArgs: ['--launch-window=$$(WINDOW)']"], 2, "$(WINDOW)"),
    ] {
        validate(files).await.expect(code, said);
    }

    let schema = std::fs::read_to_string(repository(CHART).join("values.schema.json")).unwrap();
    let keys: Map<String, Value> =
        serde_json::from_value(schema.parse::<Value>().unwrap()["properties"].take()).unwrap();
    for key in keys.keys() {
        validate(&[BASE, &format!("{key}: {}", if key == "config" { "{}" } else { "null" })]).await.expect(0, "valid");
    }
}

#[tokio::test]
async fn a_pattern_that_is_too_long_or_too_deep_exits_2_wherever_it_stands() {
    let deep = format!("{}a{}", "{b,".repeat(4000), "}".repeat(4000));
    for pattern in ["a".repeat(200_000), "?".repeat(200_000), deep] {
        for config in ["ignoreNodes: ['P']", "aws: {allow: [{asgPattern: 'P'}]}"] {
            let output = validate(&[&config.replace("'P'", &format!("'{pattern}'"))]).await;
            assert!(output.expect(2, "a pattern").stderr.len() < 2000);
        }
    }
}

#[tokio::test]
async fn the_chart_renders_as_a_subchart_and_keeps_its_crds_from_every_pruner() {
    let umbrella = Scratch::default();
    let dependency = "{name: kube-approver, version: 0.1.0, condition: kube-approver.enabled}";
    umbrella
        .write("Chart.yaml", format!("{{apiVersion: v2, name: all, version: 1.0.0, dependencies: [{dependency}]}}"));
    umbrella.write("charts/.keep", "");
    Process::run(Command::new("cp").arg("-r").arg(repository(CHART)).arg(umbrella.path("charts"))).await.expect(0, "");
    let own = "{enabled: true, config: {recordIdentities: true, aws: {allow: [{asg: a}]}}, \
               pki: {enable: [enrollment], config: {enrollment: {namespace: a}}}}";
    let values = umbrella.write("values.yaml", format!("global: {{team: a}}\nkube-approver: {own}"));
    Process::run(binary(NO_AWS).args(["validate", &values])).await.expect(0, "valid Helm values");

    let rendered = Process::run(tool("helm").args(["template", &umbrella.path("")])).await;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered.expect(0, "kind: DaemonSet").stdout).unwrap();
    let crds = Vec::from_iter(objects.iter().filter(|it| it["kind"] == "CustomResourceDefinition"));
    assert!(crds.len() > 1);
    for annotations in crds.into_iter().map(|crd| &crd["metadata"]["annotations"]) {
        let keys = ["helm.sh/resource-policy", "argocd.argoproj.io/sync-options", "kustomize.toolkit.fluxcd.io/prune"];
        assert_eq!(keys.map(|key| &annotations[key]), ["keep", "Prune=false,Delete=false", "disabled"]);
    }
}
