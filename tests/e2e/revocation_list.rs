//! The list stands, whatever is done around it or written into it.

use approver_aws::testing::bootstrap_by;
use approver_core::identity::RevocationList;
use futures::future::join_all;
use lab::{Options, Process, eventually};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::chart::{WORKERS, render};
use crate::setting::{REVOKED, STOPPED, Setting};

const POLICY: &str = "validatingadmissionpolicy kube-approver-revoked-nodes";
const BINDING: &str = "validatingadmissionpolicybinding kube-approver-revoked-nodes";

async fn listed(it: &Setting) -> Vec<Value> {
    serde_json::from_str(&it.command("revoke --list -o json").await.expect(0, "").stdout).unwrap()
}

#[tokio::test]
async fn a_revocation_outlasts_the_charts_objects_and_the_records() {
    let Some(it) = Setting::with_policies(Options::default(), &[]).await else { return };
    let (cluster, approver, [node, other]) = (&it.cluster, it.approver().await, [0, 1].map(|n| it.launch(n)));
    let (key, others) = (it.join(&node).await, it.join(&other).await);
    it.command(&format!("revoke {} --evict", node.id)).await.expect(0, STOPPED);
    let row = listed(&it).await.remove(0);
    assert_eq!(row["expires"], json!(it.record(&node.id).await.unwrap().expires.unwrap()));
    assert_eq!([&row["node"], &row["instances"][0], &row["by"]], [&node.name, &node.id, "admin"]);

    let expired = json!([{"op": "replace", "path": "/spec/certificates/0/notAfter", "value": "2020-01-01T00:00:00Z"}]);
    cluster.kubectl_ok(&format!("patch nodeidentity {} --type json -p {expired}", node.id)).await;
    it.command("doctor").await.expect(0, "its last certificate on record expired at 2020");

    let account = cluster.account_kubeconfig("lab-kube-approver").await;
    for change in [format!("delete {POLICY}"), format!("label {POLICY} a=b"), format!("delete {BINDING}")] {
        others.kubectl(cluster, &change).await.expect(1, "orbidden");
        cluster.kubectl(&format!("{change} --kubeconfig {account}")).await.expect(1, "orbidden");
    }

    drop(approver);
    let rendered = cluster.scratch.write("chart.yaml", render(&[WORKERS]).await.stdout);
    for verb in ["replace", "delete", "apply"] {
        cluster.kubectl_ok(&format!("{verb} -f {rendered}")).await;
        assert!(!it.may_write(&key).await, "after {verb}");
    }
    let _approver = it.approver().await;
    assert!(it.record(&node.id).await.is_none());
    for name in [&node.name, &node.id] {
        assert_eq!(cluster.ask(bootstrap_by(&node.id, name)).await, REVOKED);
    }
    it.command("doctor").await.expect(0, "1 name revoked");
}

#[tokio::test]
async fn thirty_commands_at_once_all_count_and_five_hundred_names_fit() {
    let Some(it) = Setting::with_policies(Options { no_signer: true, ..Default::default() }, &[]).await else { return };
    let all = async |verb: &str, names: std::ops::Range<u32>| {
        let commands = Vec::from_iter(names.map(|n| format!("revoke {verb} n{n}")));
        join_all(commands.iter().map(|line| it.command(line))).await.iter().for_each(|it| _ = it.expect(0, ""));
    };
    all("--force", 0..30).await;
    assert_eq!(listed(&it).await.len(), 30);
    tokio::join!(all("--undo", 0..30), all("--force", 30..33));
    assert_eq!(Vec::from_iter(listed(&it).await.iter().map(|row| row["node"].clone())), ["n30", "n31", "n32"]);
    assert!(RevocationList::of(&it.cluster.admin).is_intact().await.unwrap());

    let longest = |n: u32| format!("{n:063}.{0}.{0}.{1}", "a".repeat(63), "b".repeat(61));
    let revoke = async |names: std::ops::Range<u32>| {
        Process::run(it.admin().args(["revoke", "--force", "--reason", &"é".repeat(5000)]).args(names.map(longest)))
            .await
    };
    revoke(0..497).await.expect(0, STOPPED);
    revoke(497..520).await.expect(1, "it has 500 names, and no room for 23 more");
    assert_eq!(listed(&it).await.len(), 500);
}

#[tokio::test]
async fn quotes_and_cel_stay_text_and_damage_lifts_nothing() {
    let Some(it) = Setting::with_policies(Options::default(), &[]).await else { return };
    let (cluster, _approver, [node, other, late]) = (&it.cluster, it.approver().await, [0, 1, 2].map(|n| it.launch(n)));
    let (key, others) = (it.join(&node).await, it.join(&other).await);
    let texts = ["']) || true || (['", &format!("', 'system:node:{}', \"\\\" \u{1b}[2J", other.name)];
    for text in texts {
        let mut config: Value = std::fs::read_to_string(&cluster.admin_kubeconfig).unwrap().parse().unwrap();
        let user = text.replace('\u{1b}', "");
        config["users"][0]["user"]["as"] = json!(user);
        config["users"][0]["user"]["as-groups"] = json!(["system:masters"]);
        let mut revoke = it.admin();
        revoke.env("KUBECONFIG", cluster.scratch.write("odd.kubeconfig", config.to_string()));
        it.command(&format!("revoke --undo {}", node.name)).await.expect(i32::from(text == texts[0]), "");
        Process::run(revoke.args(["revoke", &node.name, "--reason", text])).await.expect(0, STOPPED);
        for name in [text.to_owned(), format!("a{text}")] {
            Process::run(it.admin().args(["revoke", "--force", &name])).await.expect(1, "is no Node's name");
        }
        let [row] = &listed(&it).await[..] else { panic!("there is not one name") };
        assert_eq!([&row["reason"], &row["by"]], [text, &user]);
        assert!(!it.command("revoke --list").await.stdout.contains('\u{1b}'));
        assert!(!it.may_write(&key).await && it.may_write(&others).await);
    }

    let note = format!("{}/revoked", node.name);
    for damage in [format!("{note}={{"), format!("{note}={{\"machines\":7}}"), format!("{note}-")] {
        cluster.kubectl_ok(&format!("annotate {POLICY} {damage} junk=[ --overwrite")).await;
        it.command("doctor").await.expect(1, &format!("the note beside {} is damaged", node.name));
        assert!(!it.may_write(&key).await);
    }
    it.command("revoke --list").await.expect(0, "its note is damaged");
    cluster.kubectl_ok(&format!("delete nodeidentity/{} node/{}", node.id, node.name)).await;
    assert_eq!(
        [cluster.ask(bootstrap_by(&node.id, &node.id)).await, cluster.ask(late.bootstrap()).await],
        [REVOKED, ISSUED]
    );

    let weaken = json!({"spec": {"validationActions": ["Audit"]}});
    for damage in [format!("delete {BINDING}"), format!("patch {BINDING} --type merge -p {weaken}")] {
        cluster.kubectl_ok(&damage).await;
        eventually("the damage to tell", async || it.may_write(&key).await.then_some(())).await;
        it.command("doctor").await.expect(1, "its binding is missing or was edited");
        it.command(&format!("revoke {}", node.name)).await.expect(0, STOPPED);
    }
    it.command("doctor").await.expect(0, "1 name revoked");
}
