//! The Nodes as a source, when it is not known which was seen first.

use approver_core::cluster::SlimNode;
use approver_core::testing::conformance::{self, Specimen};
use approver_core::testing::{Csr, no_nodes};
use approver_core::{Approver, NoCloud};
use serde_json::json;

use crate::outcome;

const APPROVED: &str = "approve AutoApproved";
const UNLISTED: &str = "hold SanNotListed";

/// From its name and its addresses, with spaces between them. A name that starts with `cp-` is of the control plane.
fn node(text: &str) -> SlimNode {
    let (name, addresses) = text.split_once(' ').unwrap_or((text, ""));
    let labels = if name.starts_with("cp-") { json!({"node-role.kubernetes.io/control-plane": ""}) } else { json!({}) };
    let addresses = Vec::from_iter(addresses.split_whitespace().map(|it| json!({"type": "Hostname", "address": it})));
    let node = json!({"metadata": {"name": name, "labels": labels}, "status": {"addresses": addresses}});
    serde_json::from_str(&node.to_string()).unwrap()
}

fn source(domains: &[&str], nodes: &[&str]) -> NoCloud {
    NoCloud::new(domains.iter().map(|it| it.parse().unwrap()).collect())
        .with_nodes(&Vec::from_iter(nodes.iter().copied().map(node)))
}

/// What a node gets that asks for all the rest of `text`.
async fn asking(approver: &Approver, text: &str) -> String {
    let (name, sans) = text.split_once(' ').unwrap();
    outcome(approver, &Csr::serving(name, sans.split(' ')).build()).await
}

#[tokio::test]
async fn it_passes_the_conformance_suite_as_far_as_serving_goes() {
    let specimens = [1, 2].map(|n| Specimen {
        id: format!("rack-{n}"),
        names: vec![format!("rack-{n}")],
        address: [192, 0, 2, n].into(),
        username: String::new(),
        groups: Vec::new(),
    });
    let fake = |listed: Option<&[Specimen]>| {
        let nodes = listed.map(|all| Vec::from_iter(all.iter().map(|it| node(&format!("{} {}", it.id, it.address)))));
        Some(nodes.iter().fold(NoCloud::new(Vec::new()), NoCloud::with_nodes))
    };
    assert_eq!(conformance::failures(&specimens, fake).await, [""; 0]);
    for csr in [Csr::bootstrap("a"), Csr::renewal("a")] {
        assert_eq!(outcome(&Approver::new(source(&[], &["a"])), &csr.build()).await, "ignore OtherSigner");
    }
}

/// A kubelet asks for all that its Node reports.
#[tokio::test]
async fn the_addresses_of_real_clusters_pass_with_no_setting() {
    let nodes = [
        // Talos, with dual stack
        "talos-x3k-9qd 192.168.1.31 fd7e:1:2::31 2001:db8:1:0:be24:11ff:fe0a:1b2c talos-x3k-9qd",
        // AWS's cloud controller, by IP and by instance id, with a public name and a pod's address
        "ip-10-0-1-5.eu-central-1.compute.internal 10.0.1.5 10.0.1.77 203.0.113.7 ip-10-0-1-5.eu-central-1.compute.internal \
         ec2-203-0-113-7.eu-central-1.compute.amazonaws.com",
        "i-0154a083baeceb204 10.0.1.6 i-0154a083baeceb204.eu-central-1.compute.internal ip-10-0-1-6.ec2.internal",
        // The same under a DHCP domain
        "ip-10-0-1-7.ec2.internal 10.0.1.7 ip-10-0-1-7.corp.example ip-10-0-1-7",
        // Azure's, whose scale sets count in capitals, and Windows
        "aks-pool-12345678-vmss00000a 10.240.0.4 aks-pool-12345678-vmss00000A",
        "win-5ql0k7 10.240.0.34 WIN-5QL0K7",
        // OpenStack's, with a floating address
        "prod-md-0-x7k2p 172.30.254.14 198.51.100.14 prod-md-0-x7k2p.novalocal",
        // Hetzner's
        "worker-fsn1-1 worker-fsn1-1 198.51.100.90 2001:db8:c17:4b2::1 10.1.0.3",
        // kube-vip, while its address is moving
        "cp-1 192.168.163.11 192.168.163.10",
        "cp-2 192.168.163.10",
        // Tailscale
        "edge-1 100.104.100.84 fd7a:115c:a1e0::336:6454 edge-1.tail1234.ts.net.",
        // A node that is named by its address
        "192.0.2.80 192.0.2.80",
    ];
    let approver = Approver::new(source(&[], &nodes)).reserve(["192.168.163.10/31".parse().unwrap()]);
    for node in nodes {
        assert_eq!(asking(&approver, node).await, APPROVED, "{node}");
    }
}

#[tokio::test]
async fn a_shared_address_is_held_with_the_setting_that_admits_it() {
    // A NAT's address, docker0's, and kube-vip's for a Service while it is moving.
    for shared in ["203.0.113.9", "172.17.0.1", "192.168.163.50"] {
        let nodes = [format!("a 10.0.0.1 {shared}"), format!("b 10.0.0.2 {shared}")];
        let approver = || Approver::new(source(&[], &[&nodes[0], &nodes[1]]));
        let message = approver().evaluate(&Csr::serving("a", [shared]).build(), &no_nodes()).await.message;
        assert!(message.contains("b reports it too") && message.contains("extraIpPrefixes"), "{message}");

        let sharing = approver().share([format!("{shared}/32").parse().unwrap()]);
        assert_eq!([asking(&sharing, &nodes[0]).await, asking(&sharing, &nodes[1]).await], [APPROVED; 2]);
        assert_eq!(asking(&sharing, "a 10.0.0.2").await, UNLISTED);
        let reserving = sharing.reserve([format!("{shared}/32").parse().unwrap()]);
        assert_eq!(asking(&reserving, &nodes[0]).await, "hold SanReserved");
    }
}

#[tokio::test]
async fn a_name_is_earned_only_by_its_first_label_and_never_if_it_leads_to_another_node() {
    let nodes = [
        "a.one.example 10.0.0.1 a.two.example www.example b ip-10-0-0-1.example ip-10-0-0-2.example ip-10-0-0-3.example \
         10.0.0.3 a_b.example a.b_c.example c.example",
        "b 10.0.0.2",
        "c 10.0.0.3 c.example",
        "d.one.example d d.two.example",
        "d.two.example",
        "e.one.example",
        "e.two.example e",
        "kubernetes.corp.example kubernetes",
    ];
    let approver = Approver::new(source(&[], &nodes));
    for (request, expected) in [
        ("a.one.example a.one.example a a.two.example ip-10-0-0-1.example", APPROVED),
        ("a.one.example a.three.example", UNLISTED),
        ("a.one.example www.example", UNLISTED),
        ("a.one.example b", UNLISTED),
        ("a.one.example a.b_c.example", UNLISTED),
        ("a.one.example ip-10-0-0-2.example", UNLISTED),
        ("a.one.example ip-10-0-0-3.example", UNLISTED),
        ("a.one.example 10.0.0.3.", UNLISTED),
        ("d.one.example d.two.example", UNLISTED),
        ("e.one.example e", UNLISTED),
        ("kubernetes.corp.example kubernetes", "hold SanReserved"),
        // A report that could earn nothing holds up nobody.
        ("b b 10.0.0.2", APPROVED),
        ("c c c.example", APPROVED),
        ("e.two.example e", APPROVED),
        ("unregistered unregistered", APPROVED),
        ("unregistered 10.0.0.9", UNLISTED),
    ] {
        assert_eq!(asking(&approver, request).await, expected, "{request}");
    }
}

#[tokio::test]
async fn domains_narrow_the_names_that_a_node_reports() {
    let approver = Approver::new(source(
        &["Corp.Example."],
        &["a.lan 10.0.0.1 a.corp.example a.x.corp.example a.notcorp.example ip-10-0-0-1"],
    ));
    assert_eq!(asking(&approver, "a.lan a.lan a a.corp.example a.x.corp.example ip-10-0-0-1").await, APPROVED);
    assert_eq!(asking(&approver, "a.lan a.notcorp.example").await, UNLISTED);
}
