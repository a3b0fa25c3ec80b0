//! The main job, with a real kubelet and moto.

use std::fs;
use std::os::unix::fs::symlink;

use approver_core::csr::{CLIENT_SIGNER, SERVING_SIGNER, State};
use kube::ResourceExt;
use lab::aws::{Aws, Instance};
use lab::{Ca, Cluster, Kubelet, Moto, Options, Process, Replica, eventually, new_key, tool};
use rcgen::{CertificateParams, DnType};
use serde_json::{Value, json};

use crate::ISSUED;

/// Waits for a CSR to this signer from this requester, and returns its name.
pub(crate) async fn request_of(cluster: &Cluster, signer: &str, username: &str) -> String {
    eventually(&format!("a CSR from {username}"), async || {
        let mut csrs = cluster.all_csrs().await.into_iter();
        Some(
            csrs.find(|csr| csr.spec.signer_name == signer && csr.spec.username.as_deref() == Some(username))?
                .name_any(),
        )
    })
    .await
}

pub(crate) async fn registered(cluster: &Cluster, node: &str) {
    eventually("the Node", async || (cluster.kubectl(&format!("get node {node}")).await.code == Some(0)).then_some(()))
        .await;
}

#[tokio::test]
async fn a_real_kubelet_joins_and_serves_on_its_aws_identity_and_an_impostor_does_not() {
    if !Kubelet::can_run() {
        return;
    }
    let options =
        Options { apiserver_flags: vec!["--enable-admission-plugins=NodeRestriction".into()], ..Default::default() };
    let (cluster, aws) = tokio::join!(Cluster::with(options), Moto::start());
    let [node, neighbour] = &aws.launch_group("workers", 2).await[..] else { panic!() };
    let _approver = Replica::start(&cluster, &aws.url, &[]).await;
    let start = async |name: &str, token_of| {
        let token = cluster.bootstrap_token(token_of).await;
        let kubelet = Kubelet::start(name, &cluster.kubeconfig(cluster.port, &token), &cluster.scratch.path(name));
        (kubelet, request_of(&cluster, CLIENT_SIGNER, &format!("system:bootstrap:{}", &token[..6])).await)
    };

    let (_impostor, stolen) = start(&neighbour.name, None).await;
    assert_eq!(cluster.fate(&stolen).await.0, "Pending RequesterNotProven");

    let (kubelet, client) = start(&node.name, Some(&node.id)).await;
    assert_eq!(cluster.fate(&client).await.0, ISSUED);
    registered(&cluster, &node.name).await;

    // What a cloud controller does. A kubelet may write its old, empty list back once.
    let addresses = json!({"addresses": [
        {"type": "InternalIP", "address": node.ip},
        {"type": "InternalDNS", "address": node.name},
    ]});
    eventually("the kubelet to serve", async || {
        cluster.patch_node(&node.name, addresses.clone()).await;
        kubelet.verify_tls(&cluster, &node.name).await.ok()
    })
    .await;
    let serving = request_of(&cluster, SERVING_SIGNER, &format!("system:node:{}", node.name)).await;
    assert_eq!(cluster.fate(&serving).await.0, ISSUED);
    kubelet.verify_tls(&cluster, &node.ip).await.unwrap();
    kubelet.verify_tls(&cluster, &neighbour.name).await.unwrap_err();

    assert_eq!(cluster.state(&stolen).await, State::Pending);
    cluster.kubectl(&format!("get node {}", neighbour.name)).await.expect(1, "NotFound");
}

/// The recovery of docs/operating.md, with the real kubeadm's token.
#[tokio::test]
async fn a_kubelet_whose_certificate_expired_comes_back_through_an_approver_outside_the_cluster() {
    if !Kubelet::can_run() {
        return;
    }
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let node = Instance::worker(0);
    cluster.add_node(&node.name, Cluster::readiness(false)).await;

    let (mut params, key) = (CertificateParams::default(), new_key());
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{}", node.name));
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let expired = cluster.scratch.write("pki/expired.pem", Ca::new("lab").sign(&params, &key) + &key.serialize_pem());
    let current = cluster.scratch.path("pki/kubelet-client-current.pem");
    symlink(&expired, &current).unwrap();
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(&cluster.admin_kubeconfig).unwrap()).unwrap();
    kubeconfig["users"][0]["user"] = json!({"client-certificate": current, "client-key": current});
    cluster.scratch.write("pki.kubeconfig", kubeconfig.to_string());

    let no_ports = ["--metrics-bind-address", "0", "--health-probe-bind-address", "0"];
    let approver = Process::spawn(&mut Replica::command(&cluster.admin_kubeconfig, &aws.url, &no_ports));
    let groups = format!("system:bootstrappers:kubeadm:default-node-token,system:bootstrappers:instance:{}", node.id);
    let mut kubeadm = tool("kubeadm");
    kubeadm.args(["token", "create", "--ttl", "1h", "--groups", &groups, "--kubeconfig", &cluster.admin_kubeconfig]);
    let token = Process::run(&mut kubeadm).await.expect(0, "").stdout.trim().to_owned();
    let _kubelet = Kubelet::start(&node.name, &cluster.kubeconfig(cluster.port, &token), &cluster.scratch.path("pki"));

    approver.says("asked with its per-instance token").await;
    eventually("the new certificate", async || fs::read_link(&current).ok().filter(|now| *now != *expired)).await;
    eventually("the Node's heartbeat", async || {
        cluster.kubectl(&format!("-n kube-node-lease get lease {}", node.name)).await.code.filter(|code| *code == 0)
    })
    .await;
}
