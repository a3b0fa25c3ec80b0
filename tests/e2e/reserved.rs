//! What poses as the API server, for every source.

use approver_core::testing::Csr;
use futures::future::join_all;
use lab::aws::Instance;
use lab::machines::{ENDPOINT, Machine, Management, Provider};
use lab::{Cluster, Options, Replica};
use serde_json::json;

use crate::ISSUED;
use crate::setting::Setting;

const RESERVED: &str = "Pending SanReserved";
/// In the API server's certificate, as a virtual address would be.
const VIRTUAL: &str = "10.7.0.1";
const API_SERVER: &str = "10.7.0.2";
const FREE: &str = "10.7.0.3";
const ADDRESSES: [&str; 6] = [VIRTUAL, API_SERVER, "fd00:7::2", "10.96.0.1", "10.7.1.9", "127.0.0.2"];
const PREFIXES: [&str; 3] = ["10.0.0.0/8", "127.0.0.0/8", "fd00::/8"];
const IN_THIS_CLUSTER: [&str; 3] = ["api.corp.example", "any.lb.corp.example", "join.corp.example"];
const EVERYWHERE: [&str; 5] =
    ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "db.shop.svc.x", "localhost"];

async fn start() -> Setting {
    let server_names = &["API.corp.example", "*.lb.corp.example", VIRTUAL];
    let it = Setting::bare(Options { server_names, ..Default::default() }).await;
    let slice = |family: &str, address: &str| {
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": family.to_lowercase(), "namespace": "default", "labels": {"kubernetes.io/service-name": "kubernetes"}},
            "addressType": family,
            "endpoints": [{"addresses": [address]}],
        })
    };
    let kubeconfig = json!({"clusters": [{"name": "", "cluster": {"server": "https://Join.corp.example:6443"}}]});
    let info = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "cluster-info", "namespace": "kube-public"},
        "data": {"kubeconfig": kubeconfig.to_string()},
    });
    for object in [slice("IPv4", API_SERVER), slice("IPv6", "fd00:7::2"), info] {
        it.cluster.apply(&object.to_string()).await;
    }
    it
}

/// With the least RBAC, and one reserved prefix.
async fn run(it: &Setting, mut config: serde_json::Value) -> Replica {
    config["reservedIpPrefixes"] = json!(["10.7.1.0/24"]);
    let (config, mut command) = (it.cluster.scratch.write("config.yaml", config.to_string()), it.admin());
    command.env("KUBECONFIG", it.cluster.account_kubeconfig("kube-approver").await);
    Replica::spawn(command.args(["run", "--config", &config])).ready().await
}

/// Asks for it in every spelling that a client would take for it.
async fn assert_fate(cluster: &Cluster, node: &str, san: &str, expected: &str) {
    let spellings = match san.parse() {
        Ok(std::net::IpAddr::V4(_)) => vec![san.to_owned(), format!("::ffff:{san}")],
        Ok(_) => vec![san.to_owned()],
        Err(_) => vec![san.to_owned(), san.to_uppercase(), format!("{san}.")],
    };
    let ask = async |san: &String| {
        let (fate, message) = cluster.fate(&cluster.file(Csr::serving(node, [san])).await).await;
        assert_eq!(fate, expected, "{node} asks for {san}: {message}");
    };
    join_all(spellings.iter().map(ask)).await;
}

/// A Node that reports the virtual address earns it only with the control plane's label, and then meets `otherwise` for
/// an address that it does not report.
async fn only_the_control_plane_earns_its_own(cluster: &Cluster, node: &str, otherwise: &str) {
    cluster.add_node(node, json!({"addresses": [{"type": "InternalIP", "address": VIRTUAL}]})).await;
    assert_fate(cluster, node, VIRTUAL, RESERVED).await;
    cluster.kubectl_ok(&format!("label node {node} node-role.kubernetes.io/control-plane=")).await;
    assert_fate(cluster, node, VIRTUAL, ISSUED).await;
    assert_fate(cluster, node, API_SERVER, otherwise).await;
}

#[tokio::test]
async fn no_worker_gets_a_reserved_name_through_a_prefix_or_a_tag() {
    let it = start().await;
    let allow = json!([{"asg": "workers", "extraIpPrefixes": PREFIXES}]);
    let (cluster, _approver) = (&it.cluster, run(&it, json!({"aws": {"nodeNameTag": "Name", "allow": allow}})).await);
    let worker =
        Instance { launched: jiff::Timestamp::now() - std::time::Duration::from_mins(1), ..Instance::worker(0) };
    it.aws.put(worker.clone());
    for address in ADDRESSES {
        assert_fate(cluster, &worker.name, address, RESERVED).await;
    }
    assert_fate(cluster, &worker.name, FREE, ISSUED).await;
    let names = IN_THIS_CLUSTER.iter().chain(&EVERYWHERE).map(|name| (*name, RESERVED));
    for ((name, fate), n) in names.chain([("free.corp.example", ISSUED)]).zip(1..) {
        it.aws.put(Instance { tags: vec![("Name".into(), name.into())], ..Instance::worker(n) });
        assert_fate(cluster, name, name, fate).await;
    }

    let listed = Instance { ip: API_SERVER.into(), name: "ip-10-7-0-2.ec2.internal".into(), ..Instance::worker(20) };
    it.aws.put(listed.clone());
    assert_fate(cluster, &listed.name, API_SERVER, ISSUED).await;
    only_the_control_plane_earns_its_own(cluster, &worker.name, RESERVED).await;

    // A worker that has taken the name of a control-plane node whose Node is left over.
    let heir = Instance::worker(21).successor();
    cluster.add_node(&heir.name, json!({"addresses": [{"type": "InternalIP", "address": VIRTUAL}]})).await;
    cluster.kubectl_ok(&format!("label node {} node-role.kubernetes.io/control-plane=", heir.name)).await;
    it.aws.put(heir.successor());
    assert_fate(cluster, &heir.name, VIRTUAL, RESERVED).await;
}

#[tokio::test]
async fn no_worker_gets_a_reserved_name_with_no_cloud_and_losing_sight_of_them_holds() {
    let it = start().await;
    it.cluster.add_node("rack-1", Cluster::reporting(&[&ADDRESSES[..], &["10.96.0.10", FREE]].concat())).await;
    it.cluster.add_node("api", Cluster::reporting(&["api.corp.example"])).await;
    let (cluster, approver) = (&it.cluster, run(&it, json!({"cloud": "none"})).await);
    for address in ADDRESSES.into_iter().chain((cluster.minor().await >= 33).then_some("10.96.0.10")) {
        assert_fate(cluster, "rack-1", address, RESERVED).await;
        if !address.contains(':') {
            assert_fate(cluster, address, address, RESERVED).await;
        }
    }
    for name in IN_THIS_CLUSTER.into_iter().chain(EVERYWHERE) {
        assert_fate(cluster, name, name, RESERVED).await;
    }
    assert_fate(cluster, "api", "api.corp.example", RESERVED).await;
    assert_fate(cluster, "a.b.lb.corp.example", "a.b.lb.corp.example", ISSUED).await;
    only_the_control_plane_earns_its_own(cluster, "head", "Pending SanNotListed").await;

    let role = cluster.kubectl_ok("-n default get role kube-approver-reserved -o json").await;
    cluster.kubectl_ok("-n default delete role kube-approver-reserved").await;
    approver.metric_reaches("reserved_synced", 0).await;
    approver.says("the reserved names are out of sight").await;
    let held = cluster.file(Csr::serving("rack-1", [FREE])).await;
    let (fate, message) = cluster.fate(&held).await;
    assert!(fate == "Pending Unavailable" && message.contains("upgrade the chart"), "{fate}: {message}");
    cluster.kubectl_ok(&format!("create -f {}", cluster.scratch.write("role.json", role))).await;
    cluster.issued(&held).await;
}

#[tokio::test]
async fn no_worker_gets_a_reserved_name_by_its_guests_report() {
    let it = start().await;
    let claims =
        Vec::from_iter(ADDRESSES.into_iter().chain(IN_THIS_CLUSTER).chain(EVERYWHERE).chain([ENDPOINT, "10.96.0.10"]));
    let reporting = |addresses: &[&str], n| Machine {
        addresses: addresses.iter().map(|it| it.to_string()).collect(),
        ..Machine::new(Provider::Vsphere, n)
    };
    let worker = reporting(&[&claims[..], &[FREE]].concat(), 0);
    let head =
        Machine { labels: json!({"cluster.x-k8s.io/control-plane": ""}), ..reporting(&[API_SERVER, ENDPOINT], 1) };
    let named = Machine { name: "a.b.svc".to_owned(), ..Machine::new(Provider::Vsphere, 2) };
    Management::with(&it.cluster, &[&worker, &head, &named]).await;
    let mut config = crate::cluster_api::config();
    config["clusterApi"]["allow"][1] = json!({"controlPlane": true});
    config["reservedIpPrefixes"] = json!(["10.7.1.0/24"]);
    let (cluster, _approver) = (&it.cluster, it.run(&config).await);
    for san in claims {
        assert_fate(cluster, &worker.node, san, RESERVED).await;
    }
    assert_fate(cluster, &named.name, &named.name, RESERVED).await;
    for (machine, address) in [(&worker, FREE), (&head, API_SERVER), (&head, ENDPOINT)] {
        assert_fate(cluster, &machine.node, address, ISSUED).await;
    }
}

#[tokio::test]
async fn no_worker_gets_a_reserved_name_that_the_static_list_does_not_give_it() {
    let it = start().await;
    let head = json!({"name": "head", "addresses": [API_SERVER], "dnsNames": [IN_THIS_CLUSTER[0]]});
    let machines =
        Vec::from_iter(EVERYWHERE.iter().map(|name| json!({"name": name})).chain([head, json!({"name": "a"})]));
    let (cluster, _approver) =
        (&it.cluster, run(&it, json!({"cloud": "static", "static": {"machines": machines}})).await);
    for san in ADDRESSES.into_iter().chain(IN_THIS_CLUSTER).chain(EVERYWHERE) {
        let is_anothers = [API_SERVER, IN_THIS_CLUSTER[0]].contains(&san) || EVERYWHERE.contains(&san);
        assert_fate(cluster, "a", san, if is_anothers { "Denied SanNotOwned" } else { RESERVED }).await;
    }
    for name in EVERYWHERE {
        assert_fate(cluster, name, name, RESERVED).await;
    }
    for san in [API_SERVER, IN_THIS_CLUSTER[0]] {
        assert_fate(cluster, "head", san, ISSUED).await;
    }
}
