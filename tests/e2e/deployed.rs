//! Commands that read the chart's installation.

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
        .expect(0, "set exclusive when you cut over");
}
