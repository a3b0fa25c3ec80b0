//! Who can change the tickets, and how it shows that they are not in force.

use lab::{NodeKey, Options};
use serde_json::json;

use crate::chart::{WORKERS, install};
use crate::setting::Setting;

const POLICY: &str = "kube-approver-registration";
const ROLE: &str = "kube-approver-tickets";

#[tokio::test]
async fn the_approver_can_change_only_that_role_and_gains_no_right_by_it() {
    let Some(it) = Setting::with_policies(Options::default(), &[]).await else { return };
    let (cluster, node) = (&it.cluster, NodeKey::of_cluster(&it.cluster, "a"));
    let own = cluster.account_kubeconfig("lab-kube-approver").await;
    let attempt = async |line: &str| cluster.kubectl(&format!("{line} --kubeconfig {own}")).await;
    let grant = |role: &str, group: &str, resource: &str, verb: &str| {
        let rule = json!({"apiGroups": [group], "resources": [resource], "verbs": [verb], "resourceNames": ["a"]});
        format!("patch role {role} --type merge -p {}", json!({"rules": [rule]}))
    };

    let ticket = grant(ROLE, "kube-approver.io", "registrations", "use");
    node.kubectl(cluster, &ticket).await.expect(1, "Forbidden");
    attempt(&ticket).await.expect(0, "patched");
    for (group, resource, verb) in [
        ("", "secrets", "get"),
        ("rbac.authorization.k8s.io", "roles", "escalate"),
        ("kube-approver.io", "registrations", "*"),
        ("*", "*", "use"),
    ] {
        attempt(&grant(ROLE, group, resource, verb)).await.expect(1, "not currently held");
    }
    for line in [
        &ticket.replace(ROLE, "lab-kube-approver-gate"),
        &format!("delete role {ROLE}"),
        &format!("label rolebinding {ROLE} a=b"),
        &format!("create rolebinding own --role {ROLE} --serviceaccount kube-system:lab-kube-approver"),
        &format!("label validatingadmissionpolicy {POLICY} a=b"),
        &format!("delete validatingadmissionpolicybinding {POLICY}"),
    ] {
        attempt(line).await.expect(1, "forbidden");
    }
}

#[tokio::test]
async fn doctor_and_the_gauge_say_whether_a_ticket_is_needed() {
    let values = [WORKERS, "config.ignoreNodes[0]=edge-*"];
    let Some(it) = Setting::with_policies(Options::default(), &values[1..]).await else { return };
    let (cluster, _) = (&it.cluster, it.launch(0));
    let shows = async |is_open: bool, code, text: &str| {
        let approver = it.approver().await;
        approver.metric_reaches("registration_open", is_open.into()).await;
        let rows = it.command("doctor").await;
        rows.expect(code, text);
        assert!(!is_open || rows.stdout.contains("dead keys: NOT protected"), "{rows:?}");
    };
    shows(false, 0, "refuses a node that has no ticket").await;

    let to_true = json!([{"op": "replace", "path": "/spec/validations/0/expression", "value": "true"}]);
    for (change, is_open, code, text) in [
        (format!("patch validatingadmissionpolicy {POLICY} --type json -p {to_true}"), true, 0, "may keep nothing out"),
        (format!("delete validatingadmissionpolicybinding {POLICY}"), true, 0, "may keep nothing out"),
        (format!("delete rolebinding {ROLE}"), false, 1, "lets no node register"),
    ] {
        cluster.kubectl_ok(&change).await;
        shows(is_open, code, text).await;
        cluster.kubectl_ok(&format!("delete validatingadmissionpolicy {POLICY}")).await;
        install(cluster, &values).await;
    }

    let rule = json!({"apiGroups": ["kube-approver.io"], "resources": ["*"], "verbs": ["*"]});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "wide"}, "rules": [rule]});
    cluster.apply(&role.to_string()).await;
    cluster.kubectl_ok("create rolebinding wide --role wide --group system:nodes").await;
    let _approver = it.approver().await;
    it.command("doctor").await.expect(1, "every node has a ticket");
}
