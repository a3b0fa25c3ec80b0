//! The binary as `--no-default-features` builds it.

use std::process::Command;

use approver_core::testing::Csr;
use lab::{Cluster, Process, Replica, program};

use crate::ISSUED;
use crate::usage::NO_AWS;

/// `scripts/test` builds it.
pub(crate) fn slim_binary() -> Command {
    program("kube-approver-without-aws", NO_AWS)
}

#[tokio::test]
async fn it_serves_a_cluster_with_no_cloud_by_a_config_of_the_last_release() {
    let cluster = Cluster::start().await;
    let config = "{cloud: none, nodeNamePattern: rack-.*, ipPrefixes: [192.0.2.0/24], aws: {domains: [corp.example]}}";
    let (config, kubeconfig) =
        (cluster.scratch.write("config.yaml", config), cluster.account_kubeconfig("kube-approver").await);
    cluster.add_node("rack-1", Cluster::reporting(&["rack-1.corp.example", "192.0.2.1", "198.51.100.1"])).await;
    let mut run = slim_binary();
    let approver = Replica::spawn(run.args(["run", "--config", &config, "--kubeconfig", &kubeconfig])).ready().await;
    for (san, fate) in [
        ("rack-1.corp.example", ISSUED),
        ("192.0.2.1", ISSUED),
        ("198.51.100.1", "Pending IpNotAllowed"),
        ("192.0.2.2", "Pending SanNotListed"),
        ("rack-2", "Pending SanNotListed"),
    ] {
        assert_eq!(cluster.ask(Csr::serving("rack-1", [san])).await, fate);
    }
    approver.terminate().await.expect(0, "");
}

#[tokio::test]
async fn what_needs_aws_exits_2_and_names_the_feature() {
    let config = format!("validate {}", lab::repository("examples/config.yaml").display());
    for line in ["run", "run --cloud aws", &config, "init --values", "join --cluster-id lab"] {
        Process::run(slim_binary().args(line.split(' '))).await.expect(2, "the cargo feature `aws`");
    }
}
