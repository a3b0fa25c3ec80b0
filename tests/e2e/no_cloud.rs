//! `cloud: none` with no other setting, the chart's rights and nodes' real keys.

use crate::kubelet::request_of;
use approver_core::csr::{SERVING_SIGNER, State};
use approver_core::testing::Csr;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use lab::{Cluster, Kubelet, NodeKey, Options, Process, eventually};
use serde_json::json;

use crate::ISSUED;
use crate::chart::install;
use crate::setting::Setting;

/// The control-plane Node's own address, and the cluster's endpoint.
pub(crate) const OF_THE_HEAD: [&str; 2] = ["192.0.2.11", "192.0.2.10"];
const UNLISTED: &str = "Pending SanNotListed";

pub(crate) async fn with_kube_vip() -> Setting {
    let it = Setting::bare(Options { server_names: &OF_THE_HEAD, ..Default::default() }).await;
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "own", "namespace": "default", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [OF_THE_HEAD[0]]}],
    });
    it.cluster.apply(&slice.to_string()).await;
    it.cluster.add_node("head", Cluster::reporting(&OF_THE_HEAD)).await;
    it.cluster.kubectl_ok("label node head node-role.kubernetes.io/control-plane=").await;
    it
}

async fn report(key: &NodeKey, addresses: &[&str]) {
    let (nodes, status) = (Api::<Node>::all(key.client().await), json!({"status": Cluster::reporting(addresses)}));
    nodes.patch_status(&key.node, &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
}

async fn ask(cluster: &Cluster, key: &NodeKey, sans: &[&str]) -> (String, String) {
    cluster.fate(&key.file(Csr::serving(&key.node, sans.to_vec())).await).await
}

#[tokio::test]
async fn a_node_that_reports_everyones_addresses_gets_none_before_or_after_a_restart_and_is_announced() {
    let it = with_kube_vip().await;
    let (cluster, [head, a, liar]) =
        (&it.cluster, ["head", "a", "liar"].map(|name| NodeKey::of_cluster(&it.cluster, name)));
    let of_a = ["192.0.2.21", "2001:db8::21", "a", "a.corp.example", "ip-192-0-2-21.corp.example"];
    for (key, addresses) in [(&a, &of_a[..]), (&liar, &["192.0.2.22"])] {
        key.register(cluster).await.expect(0, "");
        report(key, addresses).await;
    }
    install(cluster, &["config.cloud=none"]).await;
    let approver = it.approver().await;
    it.command("doctor").await.expect(0, "serving certificates: protected").expect(0, "\n0 problems");
    let client = cluster.file(Csr::renewal("a")).await;

    let spellings = ["::ffff:192.0.2.21", "2001:DB8:0::21", "A.", "ec2-192-0-2-21.example"];
    let (stolen, reserved) = ([&of_a[..], &spellings].concat(), [&OF_THE_HEAD[..], &["10.96.0.1"]].concat());
    let gets_nothing_of_others = async || {
        for (sans, expected) in [(&stolen, UNLISTED), (&reserved, "Pending SanReserved")] {
            for san in sans {
                let (fate, message) = ask(cluster, &liar, &["liar", san]).await;
                assert_eq!(fate, expected, "{san}: {message}");
            }
        }
        assert_eq!(ask(cluster, &liar, &["liar", "192.0.2.22"]).await.0, ISSUED);
        assert_eq!(ask(cluster, &head, &OF_THE_HEAD).await.0, ISSUED);
    };
    report(&liar, &[&stolen[..], &reserved, &["192.0.2.22"]].concat()).await;
    gets_nothing_of_others().await;
    assert_eq!(ask(cluster, &a, &of_a).await.0, ISSUED);
    approver.metric_reaches("disputed_nodes", 1).await;
    let is_announced =
        async || cluster.events("liar").await.pop().filter(|it| it.reason.as_deref() == Some("AddressDisputed"));
    eventually("its Event", is_announced).await;
    it.command("doctor").await.expect(1, "liar reports it too");

    // Its request is there before the next approver is, which cannot know who was first.
    drop(approver);
    let early = liar.file(Csr::serving("liar", [of_a[0]])).await;
    let _approver = it.approver().await;
    assert_eq!(cluster.fate(&early).await.0, UNLISTED);
    gets_nothing_of_others().await;
    let held = a.file(Csr::serving("a", of_a)).await;
    let (fate, message) = cluster.fate(&held).await;
    assert!(fate == UNLISTED && message.contains("liar reports it too; delete the Node"), "{fate}: {message}");
    it.command("revoke liar --evict").await.expect(0, "is revoked");
    cluster.issued(&held).await;
    assert_eq!(
        (cluster.state(&early).await, cluster.state(&client).await, it.aws.calls()),
        (State::Pending, State::Pending, 0)
    );
}

#[tokio::test]
async fn the_account_has_only_the_rights_that_serving_certificates_take() {
    let it = Setting::bare(Options::default()).await;
    it.cluster.remove_manifests().await;
    install(&it.cluster, &["config.cloud=none"]).await;
    let rules = "jsonpath={range$.items[*].rules[*]}{.resources[0]}{.verbs}{end}";
    let granted =
        it.cluster.kubectl_ok(&format!("get clusterroles,roles -A -l app.kubernetes.io/instance=lab -o {rules}")).await;
    assert_eq!(
        granted.replace('"', "").replace(']', "] "),
        "certificatesigningrequests[list,watch] nodes[list,watch] servicecidrs[list] configmaps[get] \
         certificatesigningrequests/approval[patch] signers[approve] validatingadmissionpolicies[get,list,watch] \
         events[create] endpointslices[list] services[get] leases[create] leases[get,update] "
    );
    assert_eq!(it.cluster.kubectl_ok("get crd,validatingadmissionpolicies,daemonsets -o name").await, "");
}

#[tokio::test]
async fn on_bare_metal_the_commands_name_every_source_and_a_lan_with_the_api_server_in_it_passes() {
    let it = with_kube_vip().await;
    it.cluster.add_node("a", Cluster::reporting(&["192.0.2.21"])).await;
    let without_a_region = Process::run(it.admin().arg("init").env_remove("AWS_REGION")).await;
    for (output, code) in [(it.command("init").await, 1), (without_a_region, 2), (it.command("doctor").await, 2)] {
        output.expect(code, "cloud none gives any cluster").expect(code, "aws, cluster-api or static");
        assert!(!output.stderr.contains("delete"), "{output:?}");
    }

    let values =
        it.cluster.scratch.write("values.yaml", &it.command("init --cloud none --values").await.expect(0, "").stdout);
    it.command(&format!("doctor --config {values} --ip-prefixes 192.0.2.0/24")).await.expect(0, "\n0 problems");
    it.cluster.add_node("b", Cluster::reporting(&["192.0.2.21"])).await;
    it.command("init --cloud none").await.expect(1, "2 Nodes could not be placed").expect(1, "extraIpPrefixes");
}

#[tokio::test]
async fn a_real_kubelet_whose_address_changes_while_it_asks_gets_a_certificate_for_the_new_one() {
    if !Kubelet::can_run() {
        return;
    }
    let it = Setting::bare(Options::default()).await;
    let (cluster, built_in) = (&it.cluster, it.built_in().await);
    cluster.add_node("a", Cluster::reporting(&["192.0.2.1"])).await;
    let bootstrap = cluster.kubeconfig(cluster.port, &cluster.bootstrap_token(None).await);
    let kubelet = Kubelet::start("a", &bootstrap, &cluster.scratch.path("pki"));
    let stale = request_of(cluster, SERVING_SIGNER, "system:node:a").await;
    drop(built_in);

    cluster.patch_node("a", Cluster::reporting(&["192.0.2.2"])).await;
    let _approver = it.run(&json!({"cloud": "none"})).await;
    assert_eq!(cluster.fate(&stale).await.0, UNLISTED);
    eventually("the kubelet to serve", async || kubelet.verify_tls(cluster, "192.0.2.2").await.ok()).await;
}
