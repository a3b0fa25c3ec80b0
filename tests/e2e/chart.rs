//! The Helm chart, applied to the real API server and run with its own arguments, config and account.

use std::process::Command;

use approver_core::csr::{CLIENT_SIGNER, SERVING_SIGNER};
use approver_core::testing::Csr;
use lab::aws::{Aws, Instance};
use lab::{Cluster, Output, Process, Replica, binary, repository, tool};
use serde_json::Value;

use crate::ISSUED;
use crate::doctor::doctor;

pub(crate) const CHART: &str = "deploy/helm/kube-approver";
pub(crate) const WORKERS: &str = "config.aws.allow[0].asg=workers";

/// Runs helm on the chart. The release's name differs from the account that every cluster has.
pub(crate) async fn helm(verb: &[&str], values: &[&str]) -> Output {
    let mut helm = tool("helm");
    helm.args(verb).args(["lab", "--namespace=kube-system"]).arg(repository(CHART));
    Process::run(helm.args(values.iter().map(|value| format!("--set={value}")))).await
}

pub(crate) async fn upgrade(cluster: &Cluster, chart: &str, flags: &[&str]) {
    let mut helm = tool("helm");
    helm.args(["upgrade", "--install", "--kubeconfig", &cluster.admin_kubeconfig, "--set", WORKERS, "lab"]);
    Process::run(helm.arg(repository(chart)).args(flags)).await.expect(0, "deployed");
}

pub(crate) async fn render(values: &[&str]) -> Output {
    helm(&["template", "--kube-version=1.34.0"], values).await
}

pub(crate) async fn install(cluster: &Cluster, values: &[&str]) {
    helm(&["upgrade", "--install", "--kubeconfig", &cluster.admin_kubeconfig], values).await.expect(0, "deployed");
}

/// The command of a component's pod, with its config file on disk and its ports on loopback.
pub(crate) async fn pod_command(cluster: &Cluster, aws: &str, component: &str) -> Command {
    cluster.pod_command("kube-system", component, binary(aws)).await
}

pub(crate) async fn deploy(cluster: &Cluster, aws: &Aws, values: &[&str]) -> Replica {
    install(cluster, values).await;
    Replica::spawn(&mut pod_command(cluster, &aws.url, "approver").await).ready().await
}

async fn may_approve(cluster: &Cluster, signer: &str) -> bool {
    let review = serde_json::json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {
            "user": "system:serviceaccount:kube-system:lab-kube-approver",
            "resourceAttributes": {
                "verb": "approve",
                "group": "certificates.k8s.io",
                "resource": "signers",
                "name": signer,
            },
        },
    });
    let path = cluster.scratch.write("review.json", review.to_string());
    cluster.kubectl_ok(&format!("create -f {path} -o jsonpath={{.status.allowed}}")).await == "true"
}

#[tokio::test]
async fn the_plain_manifests_are_the_charts_and_wrong_values_are_refused() {
    let scratch = lab::Scratch::default();
    Process::run(Command::new(repository("scripts/manifests")).arg(scratch.path(""))).await.expect(0, "");
    for file in ["manifests.yaml", "serving.yaml"] {
        let [written, kept] = [scratch.path(file).into(), repository("deploy").join(file)].map(std::fs::read_to_string);
        assert_eq!(written.unwrap(), kept.unwrap());
    }

    for source in ["config.cloud=none", "static", "cluster-api", "config.aws.allow"] {
        render(&[]).await.expect(1, source);
    }
    for wrong in ["profile=gke", "config.aws.alow=x", "replicas=3", "config.aws.allow[1].instanceTags.a=b"] {
        render(&[WORKERS, wrong]).await.expect(1, "schema");
    }
    render(&[WORKERS, "config.cloud=static", "config.static.machines[0].name=a"])
        .await
        .expect(1, "config.aws has no effect");
    let monitored = [WORKERS, "serviceMonitor.enabled=true", "prometheusRule.enabled=true"];
    render(&monitored).await.expect(0, "kind: ServiceMonitor").expect(0, "alert: KubeApproverBypassed");
    let on_eks = render(&[&monitored[..], &["profile=eks"]].concat()).await;
    assert!(!on_eks.expect(0, "alert: KubeApproverNoLeader").stdout.contains("Bypassed"));
    assert!(!on_eks.stdout.contains("Pki"));
    let with_pki = [&monitored[..], &["pki.enable={trust}", "pki.config.trust.clientCa=x"]].concat();
    render(&with_pki).await.expect(0, "alert: KubeApproverPkiNoLeader").expect(0, "alert: KubeApproverNoLeader");
}

const EVERY_VALUE: &str = r#"
config: {aws: {allow: [{asg: workers}]}}
replicaCount: 3
nameOverride: gate
fullnameOverride: front
image: {digest: "sha256:0000000000000000000000000000000000000000000000000000000000000000"}
commonLabels: {team: platform}
podLabels: {tier: gate, app.kubernetes.io/component: other}
serviceAccount: {name: ours}
priorityClassName: high
affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{}]}}}
topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]
dnsConfig: {searches: [corp.example]}
securityContext: {runAsUser: 1000}
containerSecurityContext: {privileged: false}
extraVolumes: [{name: roots, emptyDir: {}}]
extraVolumeMounts: [{name: roots, mountPath: /roots}]
extraObjects:
  - {apiVersion: v1, kind: Secret, metadata: {name: "{{ .Release.Name }}-object"}}
  - "{apiVersion: v1, kind: Secret, metadata: {name: {{ .Release.Name }}-text}}"
serviceMonitor: {enabled: true, namespace: watch, interval: 7s, endpointAdditionalProperties: {scheme: http}}
prometheusRule: {enabled: true, alertLabels: {pager: nodes}}
dashboard: {enabled: true}
pki: {enable: [enrollment], config: {enrollment: {namespace: default}}}
"#;

#[tokio::test]
async fn every_value_reaches_its_object() {
    let cluster = Cluster::without_signer().await;
    let values = format!("--values={}", cluster.scratch.write("values.yaml", EVERY_VALUE));
    let objects = async |more: &[&str]| -> Vec<Value> {
        let rendered = helm(&["template", "--kube-version=1.34.0", &values], more).await;
        serde_saphyr::from_multiple(&rendered.expect(0, "").stdout).unwrap()
    };
    let all = objects(&[]).await;
    let one = |kind: &str, name: &str| {
        let found = all.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
    };
    for object in all.iter().filter(|it| it["kind"] != "Secret") {
        let labels = &object["metadata"]["labels"];
        assert_eq!([&labels["team"], &labels["app.kubernetes.io/name"]], ["platform", "gate"], "{object}");
    }
    for object in all.iter().filter(|it| it["apiVersion"] != "monitoring.coreos.com/v1") {
        cluster.apply(&object.to_string()).await;
    }
    cluster.kubectl_ok("get secret/lab-object secret/lab-text serviceaccount/ours").await;

    let (given, template): (Value, _) =
        (serde_saphyr::from_str(EVERY_VALUE).unwrap(), &one("Deployment", "front")["spec"]["template"]);
    let (labels, pod, container) =
        (&template["metadata"]["labels"], &template["spec"], &template["spec"]["containers"][0]);
    for key in ["priorityClassName", "affinity", "topologySpreadConstraints", "dnsConfig"] {
        assert_eq!(pod[key], given[key]);
    }
    assert_eq!(
        [&labels["tier"], &labels["team"], &labels["app.kubernetes.io/component"]],
        ["gate", "platform", "approver"]
    );
    assert_eq!(
        [&pod["volumes"][1], &container["volumeMounts"][1]],
        [&given["extraVolumes"][0], &given["extraVolumeMounts"][0]]
    );
    assert_eq!(
        (&pod["securityContext"]["runAsUser"], &container["securityContext"]["privileged"]),
        (&1000.into(), &false.into())
    );
    assert!(container["image"].as_str().unwrap().ends_with(given["image"]["digest"].as_str().unwrap()));
    assert_eq!([&pod["serviceAccountName"], &one("ClusterRoleBinding", "front")["subjects"][0]["name"]], ["ours"; 2]);

    let monitor = one("ServiceMonitor", "front");
    let endpoint = &monitor["spec"]["endpoints"][0];
    assert_eq!(
        [&monitor["metadata"]["namespace"], &endpoint["interval"], &endpoint["scheme"]],
        ["watch", "7s", "http"]
    );
    let alert = &one("PrometheusRule", "front")["spec"]["groups"][0]["rules"][0]["labels"];
    assert!(alert["pager"] == "nodes" && alert["severity"].is_string(), "{alert}");
    let dashboard = one("ConfigMap", "front-dashboard")["data"].as_object().unwrap().values().next().unwrap();
    assert!(dashboard.as_str().unwrap().parse::<Value>().unwrap()["panels"].is_array());

    let bare = objects(&["serviceAccount.create=false", "rbac.create=false", "pki.enable=null"]).await;
    assert!(!bare.iter().any(|it| it["kind"] == "ServiceAccount" || it["kind"].as_str().unwrap().contains("Role")));
}

/// Only then can no values, such as more replicas than nodes, keep an old pod running.
#[tokio::test]
async fn an_upgrade_stops_every_old_pod_without_waiting_for_a_new_one() {
    render(&[WORKERS]).await.expect(0, "kind: DaemonSet").expect(0, "{maxSurge: 0, maxUnavailable: 100%}");
    for value in ["replicaCount=5", "profile=eks"] {
        render(&[WORKERS, value]).await.expect(0, "type: Recreate").expect(0, "terminationGracePeriodSeconds: 0");
    }
}

#[tokio::test]
async fn a_roll_out_without_the_admission_policy_shadows_cuts_over_and_rolls_back() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(4));
    let binding = "kubeadm:node-autoapprove-bootstrap";
    cluster.let_built_in_approve(binding).await;
    let _built_in = Process::spawn(&mut cluster.controller_manager("csrapproving"));
    let (node, thief) = (|n| Instance::worker(n).bootstrap(), || Csr::bootstrap(&Instance::worker(3).name));

    let shadow = deploy(&cluster, &aws, &[WORKERS, "dryRun=true"]).await;
    let names = cluster.file_all([node(0), thief()]).await;
    shadow.metric_reaches("approved_by_others_total", 2).await;
    shadow.says("approved by someone else, and sound").await;
    shadow.metric_reaches(r#"audit_violations_total{reason="RequesterNotProven"}"#, 1).await;
    assert!(
        cluster.events(&names[1]).await.is_empty() && !may_approve(&cluster, "kubernetes.io/kubelet-serving").await
    );
    drop(shadow);

    let approver = deploy(&cluster, &aws, &[WORKERS, "exclusive=false"]).await;
    doctor(&cluster, &aws, "").await.expect(1, binding);
    cluster.kubectl_ok(&format!("delete clusterrolebinding {binding}")).await;
    doctor(&cluster, &aws, "").await.expect(0, "kube-system:lab-kube-approver has every right");
    let (fate, message) = cluster.fate(&cluster.file(node(1)).await).await;
    assert!(fate == ISSUED && message.starts_with("kube-approver: "), "{message}");
    assert_eq!(cluster.ask(thief()).await, "Pending RequesterNotProven");
    assert!(!may_approve(&cluster, "kubernetes.io/kube-apiserver-client").await);

    cluster.let_built_in_approve(binding).await;
    approver.terminate().await.expect(0, "");
    Process::run(tool("helm").args(["uninstall", "lab", "--kubeconfig", &cluster.admin_kubeconfig]))
        .await
        .expect(0, "");
    let (fate, message) = cluster.fate(&cluster.file(node(2)).await).await;
    assert!(fate == ISSUED && message.contains("SubjectAccessReview"), "{message}");
}

#[tokio::test]
async fn the_eks_profile_approves_never_denies_and_audits() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let values = [
        WORKERS,
        "profile=eks",
        "config.aws.nodeRoles[0]=arn:aws:iam::123456789012:role/nodes",
        "config.ignoreNodes[0]=fargate-*",
    ];
    cluster.kubectl_ok("label namespace kube-system pod-security.kubernetes.io/warn=restricted").await;
    let rendered = cluster.scratch.write("eks.yaml", render(&values).await.stdout);
    let trial = cluster.kubectl(&format!("apply --dry-run=server --validate=strict -f {rendered}")).await;
    assert_eq!(trial.expect(0, "").stderr, "", "the pod is not restricted");
    let (approver, node) = (deploy(&cluster, &aws, &values).await, Instance::worker(0));
    let session = format!("arn:aws:sts::123456789012:assumed-role/nodes/{}", node.id);
    let on_eks = |csr: Csr| csr.group("system:bootstrappers").extra("arn", &session);

    let client = cluster.file(node.bootstrap()).await;
    assert_eq!(cluster.ask(on_eks(node.serving())).await, ISSUED);
    assert!(approver.lines_about(&client).is_empty() && !may_approve(&cluster, CLIENT_SIGNER).await);
    let names = cluster
        .file_all([Csr::serving("fargate-1", ["10.9.9.8"]), on_eks(Csr::serving(&node.name, ["10.9.9.9"]))])
        .await;
    assert_eq!(cluster.fate(&names[1]).await.0, "Pending SanNotOwned");

    cluster.kubectl_ok(&format!("certificate approve {}", names.join(" "))).await;
    assert_eq!(cluster.violation(&names[1]).await.type_.unwrap(), "Warning");
    assert_eq!(
        (approver.metric("audit_violations_total").await, approver.metric("approved_by_others_total").await),
        (1.0, 1.0)
    );
}

#[tokio::test]
async fn on_gke_the_pod_is_critical_only_where_that_needs_no_quota() {
    for (version, namespace, is_critical) in
        [("1.34.1-gke.1", "approver", false), ("1.34.1-gke.1", "kube-system", true), ("1.34.1", "approver", true)]
    {
        let mut helm = tool("helm");
        helm.args(["template", "--set=config.cloud=none", "--kube-version", version, "--namespace", namespace]);
        let rendered = Process::run(helm.arg(repository(CHART))).await;
        assert_eq!(rendered.expect(0, "kind: Deployment").stdout.contains("priorityClassName"), is_critical);
    }
}

#[tokio::test]
async fn with_the_client_signer_alone_serving_requests_are_neither_watched_nor_granted() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let (approver, node) = (deploy(&cluster, &aws, &[WORKERS, "config.signers=client"]).await, Instance::worker(0));
    let serving = cluster.file(node.serving()).await;
    assert_eq!(cluster.ask(node.bootstrap()).await, ISSUED);
    assert!(approver.lines_about(&serving).is_empty() && !may_approve(&cluster, SERVING_SIGNER).await);

    let account = "--service-account kube-system:lab-kube-approver --leader-election-id lab-kube-approver";
    doctor(&cluster, &aws, &format!("{account} --signers client")).await.expect(0, "has every right");
    doctor(&cluster, &aws, account).await.expect(1, "may not approve signers kubernetes.io/kubelet-serving");
}
