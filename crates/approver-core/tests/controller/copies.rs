//! Requests that repeat another's key and proof.

use approver_core::Purpose;
use approver_core::identity::Fingerprint;
use approver_core::testing::Csr;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::fleet::{Fleet, attested};
use crate::scene::pass;
use fakes::api_server::{CSRS, RECORDS};

/// A request, the second of its filing, and whether it is approved.
type Filing = (Csr, i64, bool);

/// Whether the request at `own`, whose uid is `uid-own`, is held by a record that has `on_record`.
async fn is_a_copy(on_record: &Value, filed: &[Filing], own: usize) -> bool {
    let fleet = Fleet::new();
    let (api, start) = (&fleet.scene.api, fleet.now());
    fleet.launch("one", "a");
    let mut spec = on_record.clone();
    (spec["node"], spec["joined"], spec["recordingSince"]) = (json!("a"), json!(start), json!(start));
    api.store().put(RECORDS, json!({"metadata": {"name": "one"}, "spec": spec}));
    for (at, (csr, second, is_approved)) in filed.iter().enumerate() {
        let name = if at == own { "own".to_owned() } else { format!("other-{at}") };
        let mut stored = fleet.scene.stored(&name, csr.clone());
        stored["metadata"]["creationTimestamp"] = json!(start + SignedDuration::from_secs(*second));
        api.store().put(CSRS, stored);
        if *is_approved {
            fleet.scene.approve_by_hand(&name);
        }
    }
    let own = serde_json::from_value(api.store().get(CSRS, "own").unwrap()).unwrap();
    let decision = fleet.command(fleet.source()).await.judge(&own, Purpose::Forecast).await;
    assert_eq!(decision.message.starts_with("it is a copy of"), !decision.objections.is_empty(), "{decision:?}");
    !decision.objections.is_empty()
}

fn has(kind: &str) -> Value {
    json!({"certificates": [{"sha256": Fingerprint::default(), "kind": kind}]})
}

#[tokio::test(start_paused = true)]
async fn copies_are_looked_for_once_a_machine_has_another_bootstrap_on_record() {
    let awaits = |kind: &str, uid: &str| json!({"awaited": [{"kind": kind, "csr": "c", "uid": uid, "approved": "2026-01-01T00:00:00Z"}]});
    let request = attested("one", "a");
    let filed = [(request.clone(), 1, false), (request, 2, false)];
    for (on_record, expected) in [
        (has("bootstrap"), true),
        (has("renewal"), false),
        (awaits("bootstrap", "uid-other"), true),
        (awaits("bootstrap", "uid-own"), false),
        (awaits("serving", "uid-other"), false),
    ] {
        assert_eq!(is_a_copy(&on_record, &filed, 1).await, expected, "{on_record}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_has_the_key_and_proof_of_an_earlier_request_or_of_two_that_are_approved() {
    let request = attested("one", "a");
    let (pending, approved) = (|second| (request.clone(), second, false), |second| (request.clone(), second, true));
    let (other_key, other_proof) = (attested("one", "a"), request.clone().annotation("kube-approver.io/proof", "two"));
    for (row, (filed, own, expected)) in [
        (vec![pending(2), pending(1)], 0, true),
        (vec![pending(2), pending(1)], 1, false),
        (vec![pending(1), pending(1)], 1, true),
        (vec![pending(1), pending(1)], 0, false),
        (vec![approved(1), pending(2)], 1, true),
        (vec![approved(2), pending(2)], 1, false),
        (vec![approved(3), pending(2)], 1, false),
        (vec![approved(3), approved(3), pending(2)], 2, true),
        (vec![approved(3), approved(3), approved(2)], 2, false),
        (vec![(other_key, 1, false), pending(2)], 1, false),
        (vec![(other_proof, 1, false), pending(2)], 1, false),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(is_a_copy(&has("bootstrap"), &filed, own).await, expected, "row {row}");
    }
}

#[tokio::test(start_paused = true)]
async fn copies_of_a_request_neither_lock_its_node_out_nor_fill_its_record() {
    // A replica that starts on a pile looks at the newest first.
    for (is_running, pause) in [(true, 0.0), (true, 0.01), (false, 0.0), (false, 0.01)] {
        let fleet = Fleet::new();
        fleet.launch("one", "a");
        let running = if is_running { Some(fleet.run().await) } else { None };
        let (request, mut names) = (attested("one", "a"), Vec::new());
        for _ in 0..30 {
            names.push(fleet.file(request.clone()));
            pass(pause).await;
        }
        let _replica = if let Some(running) = running { running } else { fleet.run().await };
        for _ in 0..3 {
            pass(100.0).await;
            names.iter().for_each(|name| _ = fleet.sign(name));
        }
        let issued = Vec::from_iter(names.iter().filter(|name| fleet.state(name) == "Issued"));
        assert!(*issued[0] == names[0] && issued.len() <= 2, "{issued:?}");
        assert_eq!(fleet.record("one").unwrap().certificates.len(), issued.len());
        assert_eq!(fleet.fate(&names[15]), "Pending RequesterNotProven");
        assert_eq!(fleet.ask(attested("one", "a")).await.1, "Approved", "another key makes it no copy");
    }
}
