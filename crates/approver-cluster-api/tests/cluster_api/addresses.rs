//! Whose word an address is, and what a guest cannot get by reporting it.

use super::*;

#[tokio::test]
async fn a_guest_gets_what_it_reports_unless_that_is_known_to_be_anothers() {
    for (address, neighbour, expected) in [
        ("10.0.0.7", GUEST, "AutoApproved"),
        ("10.0.0.2", GUEST, "SanNotListed"),
        ("10.0.0.2", TRUSTED, "SanNotOwned"),
        ("10.0.9.9", GUEST, "SanReserved"),
        ("10.96.0.1", GUEST, "SanReserved"),
        ("10.96.0.2", GUEST, "AutoApproved"),
        ("127.0.0.1", GUEST, "SanReserved"),
        ("0.0.0.0", GUEST, "SanReserved"),
        ("b", GUEST, "SanNotOwned"),
        ("host.example", GUEST, "SanNotListed"),
    ] {
        let objects = [machine("a", GUEST, &["10.0.0.1", address]), machine("b", neighbour, &["10.0.0.2"]), cluster()];
        assert_eq!(reason(&objects, Csr::serving("a", ["a", "10.0.0.1", address])).await, expected, "{address}");
    }
}

#[tokio::test]
async fn the_api_servers_addresses_are_read_from_each_range_of_services() {
    let mut cluster = cluster();
    cluster["spec"] = json!({
        "controlPlaneEndpoint": {"host": "[fd00::9]"},
        "clusterNetwork": {"services": {"cidrBlocks": ["172.20.0.0/16", "fd01::/108"]}},
    });
    for (address, expected) in [
        ("fd00::9", "SanReserved"),
        ("172.20.0.1", "SanReserved"),
        ("172.20.0.10", "SanReserved"),
        ("fd01::1", "SanReserved"),
        ("10.96.0.1", "AutoApproved"),
    ] {
        let objects = [machine("a", GUEST, &[address]), cluster.clone()];
        assert_eq!(reason(&objects, Csr::serving("a", [address])).await, expected, "{address}");
    }
}

#[tokio::test]
async fn a_trusted_address_is_its_machines_whatever_a_guest_reports() {
    let objects = [machine("a", TRUSTED, &[" 10.0.0.1/32"]), machine("b", GUEST, &["10.0.0.1", "10.0.0.2"])];
    for (address, expected) in
        [("10.0.0.1", "AutoApproved"), ("10.0.0.2", "SanNotListed"), ("10.0.0.3", "SanNotListed")]
    {
        assert_eq!(reason(&objects, Csr::serving("a", [address])).await, expected, "{address}");
    }
}

#[tokio::test]
async fn only_the_first_256_addresses_are_read() {
    let all = Vec::from_iter((0..257).map(|n| format!("10.1.{}.{}", n / 200, n % 200)));
    let objects = [machine("a", GUEST, &Vec::from_iter(all.iter().map(String::as_str)))];
    for (address, expected) in [(&all[255], "AutoApproved"), (&all[256], "SanNotListed")] {
        assert_eq!(reason(&objects, Csr::serving("a", [address])).await, expected);
    }
}

#[tokio::test]
async fn a_guest_that_reports_a_neighbours_name_does_not_keep_it_from_renewing() {
    let objects = [machine("a", GUEST, &[]), machine("b", GUEST, &["a"])];
    assert_eq!(reason(&objects, Csr::renewal("a")).await, "AutoApproved");
}

#[tokio::test]
async fn only_the_control_plane_earns_the_endpoint_and_no_worker_holds_it_up() {
    let mut head = machine("a", GUEST, &["10.0.9.9"]);
    head["metadata"]["labels"] = json!({"cluster.x-k8s.io/control-plane": ""});
    let objects = [head, machine("b", GUEST, &["10.0.9.9"]), cluster()];
    for (node, expected) in [("a", "AutoApproved"), ("b", "SanReserved")] {
        let policy = policy_with(json!({"allow": [{"controlPlane": true}, {"machineDeployment": "md-0"}]}));
        assert_eq!(decide(&objects, policy, Csr::serving(node, ["10.0.9.9"])).await.reason.code(), expected);
    }
}

#[tokio::test]
async fn only_a_clouds_word_denies() {
    for (kind, expected) in [("Inventory", "SanNotListed"), (TRUSTED, "SanNotOwned")] {
        for (own_kind, own) in [(kind, "10.0.0.1"), (GUEST, "10.0.0.2")] {
            let objects = [machine("a", own_kind, &[own]), machine("b", kind, &["10.0.0.2", "old.example"])];
            for san in ["10.0.0.2", "old.example"] {
                let policy = policy_with(json!({"trustedKinds": ["Inventory", TRUSTED]}));
                let decision = decide(&objects, policy, Csr::serving("a", [san])).await;
                assert_eq!(decision.reason.code(), expected, "{kind} {own_kind} {san}");
            }
        }
    }
}
