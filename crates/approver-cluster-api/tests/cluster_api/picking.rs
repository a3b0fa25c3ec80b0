//! Names with `*`. What becomes of them on a real API server is in `tests/e2e/fleet`.

use std::time::Duration;

use approver_core::Controller;
use approver_core::identity::Records;
use fakes::api_server::{ApiServer, CSRS, Fault, RECORDS};
use tokio::time::sleep;

use super::*;

async fn with_records(objects: &[Value], forms: &[&str], csr: Csr) -> &'static str {
    let approver = Approver::new(source(objects, policy_with(json!({"nodeNames": forms}))));
    approver.record_identities(Records::from_iter([])).judge(&csr.build(), Purpose::Forecast).await.reason.code()
}

#[tokio::test]
async fn a_star_is_any_text_within_one_label() {
    for (form, name, is_picked) in [
        ("bm-{cluster}-*", "bm-prod-1", true),
        ("bm-{cluster}-*", "bm-test-1", false),
        ("bm-*", "bm-1.corp", false),
        ("bm-*", "xbm-1", false),
        ("ip-*.*.internal", "ip-10-0-0-1.ec2.internal", true),
        ("ip-*.ec2.internal", "ip-1.x.ec2.internal", false),
        ("{machine}-*", "a-1", true),
        ("{machine}-*", "b-1", false),
        ("x*y*z*x", "x1y2z3x", true),
        ("x*y*z*x", "x1z2y3x", false),
        ("xy*yx", "xyx", false),
    ] {
        let reason = with_records(&two_machines(GUEST), &[form], bootstrap("a", name)).await;
        assert_eq!(reason == "AutoApproved", is_picked, "{form} {name}: {reason}");
    }
}

#[tokio::test]
async fn no_name_is_picked_that_is_reserved_or_anothers_or_with_no_records() {
    let mut objects = two_machines(GUEST);
    objects[2]["status"]["nodeRef"] = json!({"name": "of-b"});
    for (token, name, expected) in [
        ("a", "free", "AutoApproved"),
        ("a", "kubernetes", "SanReserved"),
        ("a", "localhost", "SanReserved"),
        ("a", "b-infra", "RequesterMismatch"),
        ("a", "of-b", "InstanceNotFound"),
        ("b", "free", "InstanceNotFound"),
    ] {
        assert_eq!(with_records(&objects, &["*"], bootstrap(token, name)).await, expected, "{token} {name}");
    }
    let policy = policy_with(json!({"nodeNames": ["*"]}));
    assert_eq!(decide(&objects, policy, bootstrap("a", "free")).await.reason.code(), "RequesterNotProven");
}

/// Each of the policies is another process's, which does not lead and has its own view of the records.
async fn approvals_of_a_race(policies: &[Value], names: [&str; 2]) -> usize {
    let (api, mut objects) = (ApiServer::default(), two_machines(GUEST));
    objects[2]["metadata"]["labels"][DEPLOYMENT] = json!("md-1");
    for (n, pattern) in policies.iter().enumerate() {
        let policy = policy_with(json!({"nodeNames": ["bm-*"], "allow": [{"machineDeployment": pattern}]}));
        let (approver, link) =
            (Approver::new(source(&objects, policy)).keep_records(Records::RETENTION), api.other_link());
        link.fail("put", RECORDS, Fault::Slow(Duration::from_millis(300 + 100 * n as u64)));
        tokio::spawn(Controller::new(link.client(), approver).run(std::future::pending()));
    }
    sleep(Duration::from_secs(1)).await;
    for (machine, name) in ["a", "b"].into_iter().zip(names) {
        let mut csr = json!(bootstrap(machine, name).named(machine).build());
        csr["metadata"]["uid"] = json!(machine);
        api.store().put(CSRS, csr);
    }
    sleep(Duration::from_secs(60)).await;
    api.store().all(CSRS).filter(|csr| csr["status"]["conditions"][0]["type"] == "Approved").count()
}

#[tokio::test(start_paused = true)]
async fn of_two_machines_that_ask_for_one_name_at_once_one_gets_it() {
    for policies in [&[json!("md-*")][..], &[json!("md-0"), json!("md-1")]] {
        assert_eq!(approvals_of_a_race(policies, ["bm-1", "bm-1"]).await, 1, "{policies:?}");
        assert_eq!(approvals_of_a_race(policies, ["bm-1", "bm-2"]).await, 2, "{policies:?}");
    }
}
