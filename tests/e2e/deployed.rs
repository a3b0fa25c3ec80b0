//! Commands that read the chart's installation.

use approver_core::testing::Csr;
use lab::aws::{Aws, Instance};
use lab::{Cluster, Output, Process, binary};
use serde_json::json;

use crate::chart::{WORKERS, deploy, install};
use crate::doctor::{assert_problems, doctor};

async fn with_no_policy(cluster: &Cluster, aws: &Aws, arguments: &str) -> Output {
    Process::run(binary(&aws.url).args(arguments.split(' ')).env("KUBECONFIG", &cluster.admin_kubeconfig)).await
}

/// No pod runs here, so this stands in for the workload's controller.
async fn set_status(cluster: &Cluster, workload: &str, status: serde_json::Value) {
    let patch = json!({"status": status});
    cluster.kubectl_ok(&format!("patch {workload} --subresource status --type merge -p {patch}")).await;
}

#[tokio::test]
async fn with_no_policy_they_use_the_deployed_config_with_its_flags_and_variables() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let nodes = [Instance::worker(0), Instance::worker(1).in_group("batch")];
    aws.put(nodes[1].clone());
    let names = cluster.file_all(nodes.each_ref().map(Instance::bootstrap)).await;
    with_no_policy(&cluster, &aws, "check").await.expect(2, "the chart is not installed");

    install(&cluster, &[WORKERS]).await;
    with_no_policy(&cluster, &aws, "check").await.expect(1, "InstanceNotAllowed");
    for more in [
        &["extraArgs[0]=--allowed-asgs=batch"][..],
        &["extraEnv[0].name=KUBE_APPROVER_ALLOWED_ASGS", "extraEnv[0].value=batch"],
    ] {
        install(&cluster, &[&[WORKERS, "fullnameOverride=gate"], more].concat()).await;
        with_no_policy(&cluster, &aws, "check").await.expect(0, "using the config of daemonset/gate in kube-system");
    }
    with_no_policy(&cluster, &aws, &format!("approve --node {}", nodes[1].name)).await.expect(0, &names[1]);
}

#[tokio::test]
async fn doctor_wants_a_leader_of_the_present_revision_and_warns_of_another_policy() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let approver = deploy(&cluster, &aws, &[WORKERS, "replicaCount=1"]).await;
    with_no_policy(&cluster, &aws, "doctor").await.expect(0, "is led by").expect(0, "0 problems and 0 warnings");
    doctor(&cluster, &aws, "").await.expect(0, "has this policy");
    doctor(&cluster, &aws, "--domains corp.example").await.expect(0, "differs from this policy in aws.domains");

    let workload = "deployment/lab-kube-approver";
    set_status(&cluster, workload, json!({"replicas": 2, "updatedReplicas": 1})).await;
    assert_problems(&cluster, &aws, "", &["still has pods of an older revision"]).await;

    // Killed, so its Lease still names it.
    drop(approver);
    set_status(&cluster, workload, json!({"replicas": 0, "updatedReplicas": 0})).await;
    assert_problems(&cluster, &aws, "", &["no replica of deployment/lab-kube-approver in kube-system leads"]).await;
}

#[tokio::test]
async fn doctor_knows_a_shadow_and_that_it_needs_the_built_in_approver() {
    let (cluster, aws) = tokio::join!(Cluster::without_signer(), Aws::start(1));
    install(&cluster, &[WORKERS, "dryRun=true"]).await;
    assert_problems(&cluster, &aws, "", &["is ready", "so no node can join or renew"]).await;

    let running = json!({"currentNumberScheduled": 1, "numberReady": 1, "updatedNumberScheduled": 1});
    set_status(&cluster, "daemonset/lab-kube-approver", running).await;
    cluster.let_built_in_approve("bootstrap").await;
    assert_problems(&cluster, &aws, "", &["so no node can renew"]).await;

    let role = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient";
    cluster.kubectl_ok(&format!("create clusterrolebinding renew --clusterrole {role} --group system:nodes")).await;
    with_no_policy(&cluster, &aws, "doctor")
        .await
        .expect(0, "is a dry run")
        .expect(0, "the gate shuts when the dry run ends");
}

#[tokio::test]
async fn a_look_alike_is_passed_over() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let (node, labels) = (
        Instance::worker(0),
        json!({"app.kubernetes.io/name": "kube-approver", "app.kubernetes.io/component": "approver"}),
    );
    let theft = cluster.file(Csr::bootstrap(&node.name)).await;
    let approve = format!("approve --node {} --timeout 2s", node.name);
    cluster.kubectl_ok("create namespace tenant").await;
    let pose = async |name: &str, flag: &str| {
        let args = ["run", "--allowed-asgs=workers", "--allow-shared-token", flag];
        let pod = json!({"serviceAccountName": "kube-approver", "containers": [{"name": "kube-approver", "image": "i", "args": args}]});
        let spec =
            json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        let metadata = json!({"name": name, "namespace": "tenant", "labels": labels});
        cluster
            .apply(
                &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}).to_string(),
            )
            .await;
    };
    for (name, flag) in [("plain", "--audit"), ("shadow", "--dry-run"), ("broken", "--no-such-flag")] {
        pose(name, flag).await;
        for line in ["check", &approve] {
            with_no_policy(&cluster, &aws, line).await.expect(2, "is passed over");
        }
    }

    // An account that may list CSRs lends its policy only to what reads.
    let grant = |role: &str| {
        format!("create clusterrolebinding tenant-{role} --clusterrole {role} --serviceaccount tenant:kube-approver")
    };
    cluster.kubectl_ok("create clusterrole lister --verb list --resource csr").await;
    cluster.kubectl_ok(&grant("lister")).await;
    with_no_policy(&cluster, &aws, "check").await.expect(0, "using the config of deployment/shadow in tenant");
    with_no_policy(&cluster, &aws, &approve).await.expect(2, "is passed over");

    install(&cluster, &[WORKERS]).await;
    with_no_policy(&cluster, &aws, "check")
        .await
        .expect(1, "RequesterNotProven")
        .expect(1, "daemonset/lab-kube-approver");
    with_no_policy(&cluster, &aws, &approve).await.expect(3, "RequesterNotProven");

    // The control.
    cluster.kubectl_ok("delete -A daemonset,deployment -l app.kubernetes.io/component=approver").await;
    pose("plain", "--audit").await;
    cluster.kubectl_ok(&grant("kube-approver")).await;
    with_no_policy(&cluster, &aws, &approve.replace("2s", "1m")).await.expect(0, &theft);
}
