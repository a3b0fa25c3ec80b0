//! Which names have a ticket to register, and when.

use std::time::Duration;

use approver_core::gate::Registration;
use approver_core::identity::RevocationList;
use approver_core::testing::Csr;
use approver_core::{Controller, OneNode};
use fakes::api_server::{CSRS, Fault, NODES, ROLES};
use serde_json::json;

use crate::fleet::{Fleet, Machine, bootstrap, renewal};
use crate::scene::{Replica, pass, tickets_in};

const NEW: &str = "v1.32.0";

fn fleet() -> Fleet {
    let fleet = Fleet::new();
    fleet.scene.empty_role();
    fleet
}

/// With the machine `one`, which has joined as `a`, and whose ticket is spent.
async fn joined() -> (Fleet, Replica) {
    let fleet = fleet();
    let replica = fleet.run().await;
    fleet.launch("one", "a");
    fleet.get(bootstrap("one", "a")).await;
    assert_eq!(fleet.scene.tickets(), "a");
    fleet.scene.node_of("a", NEW);
    assert_eq!(after(&fleet, 1.0).await, "");
    (fleet, replica)
}

async fn after(fleet: &Fleet, seconds: f64) -> String {
    pass(seconds).await;
    fleet.scene.tickets()
}

fn delete_node(fleet: &Fleet, name: &str) {
    fleet.scene.api.store().delete(NODES, name);
}

#[tokio::test(start_paused = true)]
async fn each_ticket_is_written_before_its_approval_and_many_share_a_write_and_cost_no_look() {
    let fleet = fleet();
    let _replica = fleet.run().await;
    for n in 0..200 {
        fleet.launch(&format!("m{n}"), &format!("n{n}"));
        fleet.file(bootstrap(&format!("m{n}"), &format!("n{n}")));
        pass(0.01).await;
    }
    pass(1.0).await;
    let (store, mut role, mut approved) = (fleet.scene.api.store(), &json!({}), 0);
    for (resource, _, object) in &store.history {
        if *resource == ROLES {
            role = object;
        } else if let Some(message) = object["status"]["conditions"][0]["message"].as_str() {
            let name = message.split(' ').nth(1).unwrap().replace('m', "n");
            assert!(tickets_in(role).contains(&&*name), "{name}");
            approved += 1;
        }
    }
    assert_eq!((approved, *fleet.machines.looks.lock()), (200, 200));
    assert!((15..=21).contains(&fleet.scene.api.take_calls("patch", ROLES)));
}

#[tokio::test(start_paused = true)]
async fn a_bootstrap_is_held_while_its_ticket_cannot_be_written_and_that_is_announced() {
    for fault in [Fault::Status(403), Fault::Status(500), Fault::Slow(Duration::from_secs(60))] {
        let fleet = fleet();
        let replica = fleet.run().await;
        fleet.launch("one", "a");
        fleet.scene.api.fail("patch", ROLES, fault);
        let csr = fleet.file(bootstrap("one", "a"));
        pass(30.0).await;
        assert_eq!((&*fleet.fate(&csr), replica.metric("tickets_failing")), ("Pending Unavailable", Some(1)));
        fleet.scene.api.recover();
        assert_eq!((&*after(&fleet, 90.0).await, &*fleet.fate(&csr)), ("a", "Approved"));
        assert_eq!(replica.metric("tickets_failing"), Some(0));
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_role_or_no_right_to_see_it_nodes_join_and_those_get_tickets_once_it_shows() {
    for is_forbidden in [false, true] {
        let fleet = Fleet::new();
        if is_forbidden {
            fleet.scene.api.fail("list", ROLES, Fault::Status(403));
        }
        let _replica = fleet.run_without_records().await;
        fleet.launch("one", "a");
        assert_eq!(fleet.ask(bootstrap("one", "a")).await.1, "Approved");
        pass(20.0).await;
        assert_eq!(fleet.scene.logged("no node is given a ticket"), usize::from(is_forbidden));
        fleet.scene.api.recover();
        fleet.scene.empty_role();
        assert_eq!(after(&fleet, 10.0).await, "a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_node_has_a_ticket_at_once_for_as_long_as_its_machine_is_listed() {
    for (is_seen_to_end, within) in [(true, 16.0), (false, 31.0)] {
        let (fleet, _replica) = joined().await;
        delete_node(&fleet, "a");
        assert_eq!([after(&fleet, 0.2).await, after(&fleet, 7200.0).await], ["a", "a"]);
        if is_seen_to_end {
            fleet.terminate("a")
        } else {
            _ = fleet.machines.by_name.lock().remove("a")
        }
        assert_eq!(after(&fleet, within).await, "");
    }
}

#[tokio::test(start_paused = true)]
async fn the_node_of_a_machine_that_is_gone_gets_none_whatever_a_cache_says() {
    let (fleet, _replica) = joined().await;
    *fleet.machines.cached.lock() = fleet.machines.by_name.lock().clone();
    fleet.terminate("a");
    fleet.scene.api.take_calls("patch", ROLES);
    delete_node(&fleet, "a");
    pass(3600.0).await;
    assert_eq!(fleet.scene.api.take_calls("patch", ROLES), 0);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_not_admitted_has_none_until_it_is() {
    let (fleet, _replica) = joined().await;
    for (is_refused, expected) in [(true, ""), (false, "a"), (true, "")] {
        fleet.put(Machine { is_refused, ..Machine::named("one") }, "a");
        fleet.scene.node_of("a", NEW);
        delete_node(&fleet, "a");
        assert_eq!(after(&fleet, 1.0).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_fails_takes_none_away_and_one_that_omits_a_machine_gives_it_back() {
    let (fleet, replica) = joined().await;
    *fleet.machines.is_down.lock() = true;
    delete_node(&fleet, "a");
    assert_eq!((&*after(&fleet, 600.0).await, replica.metric("tickets_failing")), ("", Some(1)));
    *fleet.machines.is_down.lock() = false;
    assert_eq!(after(&fleet, 21.0).await, "a");
    *fleet.machines.is_down.lock() = true;
    assert_eq!(after(&fleet, 7200.0).await, "a");

    *fleet.machines.is_down.lock() = false;
    let machine = fleet.machines.by_name.lock().remove("a").unwrap();
    assert_eq!(after(&fleet, 25.0).await, "");
    fleet.put(machine, "a");
    assert_eq!(after(&fleet, 6.0).await, "a");
}

#[tokio::test(start_paused = true)]
async fn old_kubelets_and_the_control_plane_keep_theirs_and_at_rest_nothing_is_written() {
    let fleet = fleet();
    for (name, version) in
        [("cp", NEW), ("new", "v1.34.3+k3s1"), ("next", "v2.0.0"), ("old", "v1.31.9-eks-1"), ("unknown", "")]
    {
        fleet.launch(name, name);
        let mut node = fleet.scene.node_of(name, version);
        node["metadata"]["labels"] =
            json!({if name == "cp" { "node-role.kubernetes.io/control-plane" } else { "a" }: ""});
        fleet.scene.api.store().put(NODES, node);
    }
    fleet.scene.node_of("no-machine", "v1.31.0");
    let _replica = fleet.run().await;
    assert_eq!(after(&fleet, 2.0).await, "cp old unknown");
    fleet.scene.api.take_calls("patch", ROLES);
    pass(7200.0).await;
    assert_eq!(fleet.scene.api.take_calls("patch", ROLES), 0);

    fleet.scene.node_of("old", NEW);
    fleet.scene.node_of("new", "v1.30.0");
    fleet.terminate("unknown");
    assert_eq!(after(&fleet, 16.0).await, "cp new");
}

#[tokio::test(start_paused = true)]
async fn a_bootstrap_keeps_its_ticket_for_an_hour_beside_a_node_that_is_left_over() {
    let fleet = fleet();
    let mut node = fleet.scene.node_of("a", NEW);
    node["status"]["conditions"] = json!([]);
    fleet.scene.api.store().put(NODES, node);
    let _replica = fleet.run().await;
    pass(2.0).await;
    fleet.launch("one", "a");
    fleet.get(bootstrap("one", "a")).await;
    assert_eq!([after(&fleet, 3500.0).await, after(&fleet, 200.0).await], ["a", ""]);
}

#[tokio::test(start_paused = true)]
async fn a_role_that_is_emptied_or_edited_is_put_right() {
    let (fleet, _replica) = joined().await;
    delete_node(&fleet, "a");
    pass(1.0).await;
    let grant = |names| json!({"apiGroups": ["kube-approver.io"], "resources": ["registrations"], "verbs": ["use"], "resourceNames": names});
    for rules in [
        json!(null),
        json!([grant(json!(["a", "dead"]))]),
        json!([grant(json!([]))]),
        json!([grant(json!(["a", "*"]))]),
    ] {
        fleet.scene.api.store().put(ROLES, json!({"metadata": {"name": Registration::ROLE}, "rules": rules}));
        assert_eq!(after(&fleet, 1.0).await, "a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_finds_the_names_on_record_and_checks_those_in_the_role() {
    let (fleet, replica) = joined().await;
    fleet.launch("two", "b");
    fleet.get(bootstrap("two", "b")).await;
    drop(replica);
    fleet.terminate("b");
    delete_node(&fleet, "a");
    ["csr-1", "csr-2"].iter().for_each(|csr| _ = fleet.scene.api.store().delete(CSRS, csr));
    assert_eq!(fleet.scene.tickets(), "b");
    let _replica = fleet.run().await;
    assert_eq!(after(&fleet, 2.0).await, "a");
}

#[tokio::test(start_paused = true)]
async fn a_standby_writes_nothing_and_remembers_the_node_that_was_deleted_before_it_took_over() {
    let fleet = fleet();
    fleet.launch("old", "a");
    fleet.scene.node_of("a", NEW);
    let link = fleet.scene.api.other_link();
    let (leader, _standby) = (fleet.run_on(&fleet.scene.api, true).await, fleet.run_on(&link, true).await);
    pass(5.0).await;
    drop(leader);
    delete_node(&fleet, "a");
    assert_eq!([after(&fleet, 5.0).await, after(&fleet, 15.0).await], ["", "a"]);
}

#[tokio::test(start_paused = true)]
async fn a_listed_machine_needs_no_record_and_has_tickets_only_until_it_has_one_node() {
    let fleet = fleet();
    let _replica = fleet.run().await;
    fleet.launch("first", "a");
    assert_eq!(after(&fleet, 15.0).await, "");
    *fleet.machines.are_listed.lock() = true;
    assert_eq!(after(&fleet, 11.0).await, "a a.alias");
    fleet.scene.node_of("a", NEW);
    assert_eq!(after(&fleet, 31.0).await, "");
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_live_machine_could_take_and_does_not_use_gets_none() {
    let (fleet, _replica) = joined().await;
    fleet.scene.node_of("a.alias", NEW);
    pass(1.0).await;
    ["a", "a.alias"].iter().for_each(|name| delete_node(&fleet, name));
    assert_eq!(after(&fleet, 60.0).await, "a");
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_lacks_only_its_node_earns_one() {
    let fleet = fleet();
    fleet.launch("old", "a");
    let _replica = fleet.run().await;
    fleet.launch("new", "b");
    for name in ["a", "b"] {
        fleet.file(renewal(name, Default::default()));
    }
    assert_eq!(after(&fleet, 1.0).await, "a", "the key for b is unknown too");
}

#[tokio::test(start_paused = true)]
async fn a_persons_approval_lasts_an_hour_and_a_restart_and_another_programs_counts_for_nothing() {
    let fleet = fleet();
    let replica = fleet.run().await;
    for (csr, reason) in [
        (Csr::bootstrap("a"), "KubectlApprove"),
        (Csr::renewal("b"), "KubectlApprove"),
        (Csr::bootstrap("c"), "AutoApproved"),
        (Csr::serving("d", ["d"]), "KubectlApprove"),
    ] {
        fleet.scene.approve_as(&fleet.ask(csr).await.0, reason);
    }
    assert_eq!(after(&fleet, 1.0).await, "a b");
    drop(replica);
    let _replica = fleet.run().await;
    assert_eq!([after(&fleet, 3500.0).await, after(&fleet, 200.0).await], ["a b", ""]);
}

#[tokio::test(start_paused = true)]
async fn a_persons_approval_ends_with_the_machine_that_it_was_for() {
    let (fleet, _replica) = joined().await;
    let (csr, _) = fleet.ask(renewal("a", Default::default())).await;
    fleet.scene.approve_by_hand(&csr);
    fleet.sign(&csr).unwrap();
    delete_node(&fleet, "a");
    assert_eq!(after(&fleet, 1.0).await, "a");
    fleet.terminate("a");
    assert_eq!(after(&fleet, 31.0).await, "");
}

#[tokio::test(start_paused = true)]
async fn a_revoked_name_has_none_until_that_is_undone() {
    let (fleet, _replica) = joined().await;
    delete_node(&fleet, "a");
    fleet.revoke("a", Some("one")).await;
    assert_eq!([after(&fleet, 1.0).await, after(&fleet, 7200.0).await], ["", ""]);
    RevocationList::of(&fleet.scene.api.client()).remove(&"a".parse().unwrap(), None).await.unwrap();
    assert_eq!(after(&fleet, 1.0).await, "a");
}

#[tokio::test(start_paused = true)]
async fn an_ignored_node_has_one_for_an_hour_and_a_dry_run_gives_none() {
    for (is_dry_run, expected) in [(false, "edge"), (true, "")] {
        let fleet = fleet();
        fleet.scene.node_of("edge", NEW);
        let approver = fleet.approver(fleet.source()).ignore_nodes(["edge".parse().unwrap()]);
        let controller = Controller::new(fleet.scene.api.client(), approver).dry_run(is_dry_run);
        let _replica = Replica::start(controller, None).await;
        delete_node(&fleet, "edge");
        assert_eq!([after(&fleet, 3500.0).await, after(&fleet, 200.0).await], [expected, ""]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_commands_give_one_with_no_controller_and_only_where_it_is_needed() {
    let fleet = fleet();
    for name in ["adopted", "approved", "by-hand", "registered", "unrecorded"] {
        fleet.launch(name, name);
    }
    fleet.scene.node_of("registered", NEW);
    for name in ["adopted", "registered", "no-machine"] {
        assert_eq!(fleet.adopt(name, false).await.is_ok(), name != "no-machine");
    }
    let approver = fleet.approver(fleet.source()).in_cluster(&fleet.scene.api.client());
    approver.adopt(&"unrecorded".parse().unwrap(), "ana", false).await.unwrap();

    for name in ["approved", "by-hand"] {
        let csr = fleet.file(bootstrap(name, name));
        if name == "by-hand" {
            fleet.scene.approve_by_hand(&csr);
        }
        let job = OneNode::new(fleet.scene.api.client(), approver.clone(), name.parse().unwrap());
        let sign = async {
            pass(1.0).await;
            assert_eq!(fleet.scene.tickets().contains(name), name == "approved");
            fleet.sign(&csr).unwrap();
        };
        tokio::join!(job.run(drop), sign).0.unwrap();
    }
    assert_eq!(fleet.scene.tickets(), "adopted approved by-hand unrecorded");
}
