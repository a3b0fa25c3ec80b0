//! Writing the revocation list and the marks beside it.

use approver_core::NodeName;
use approver_core::identity::{NodeIdentity, Note, Revocation, RevocationList};
use serde_json::json;

use crate::fleet::Fleet;
use crate::identities::{joined, stranger};
use crate::scene::pass;
use fakes::api_server::{BINDINGS, CONFIG_MAPS, EVENTS, Fault, POLICIES, RECORDS};

fn entry(name: &str, machines: &[&str], reason: &str) -> Revocation {
    let mut note = Note::default();
    (note.machines, note.reason) = (machines.iter().map(|it| it.to_string()).collect(), reason.to_owned());
    Revocation::new(name.parse().unwrap(), note)
}

fn list_of(fleet: &Fleet) -> RevocationList {
    RevocationList::of(&fleet.scene.api.client())
}

fn stored(fleet: &Fleet, id: &str) -> NodeIdentity {
    serde_json::from_value(fleet.scene.api.store().get(RECORDS, id).unwrap()).unwrap()
}

async fn names(list: &RevocationList) -> Vec<String> {
    list.entries().await.unwrap().iter().map(|it| it.node.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_name_stays_while_any_of_its_machines_does_and_a_repeat_only_widens_it() {
    let fleet = Fleet::new();
    let (list, name) = (list_of(&fleet), "a".parse::<NodeName>().unwrap());
    let note = async || list.entries().await.unwrap().pop().map(|entry| entry.note.unwrap());
    list.add(&[entry("a", &["one"], "first")]).await.unwrap();
    list.add(&[entry("a", &["two"], "")]).await.unwrap();
    assert_eq!(
        note().await.map(|it| (it.machines.join(" "), it.reason, it.or_another)),
        Some(("one two".into(), "first".into(), false))
    );
    list.add(&[entry("a", &[], "second")]).await.unwrap();
    list.remove(&name, Some("one")).await.unwrap();
    list.remove(&name, Some("neither")).await.unwrap();
    assert_eq!(
        note().await.map(|it| (it.machines.join(" "), it.reason, it.or_another)),
        Some(("two".into(), "second".into(), true))
    );
    list.remove(&name, Some("two")).await.unwrap();
    assert_eq!(fleet.scene.api.store().backup().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_cordon_or_a_doubt_that_any_revocation_of_a_name_noted_stays_noted() {
    for flags in [[false, false], [true, false], [false, true], [true, true]] {
        let list = list_of(&Fleet::new());
        for flag in flags {
            let mut entry = entry("a", &["one"], "");
            entry.note.iter_mut().for_each(|note| (note.cordoned, note.or_another) = (flag, flag));
            list.add(&[entry]).await.unwrap();
        }
        let note = list.entries().await.unwrap().remove(0).note.unwrap();
        assert_eq!([note.cordoned, note.or_another], [flags.contains(&true); 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_the_policy_or_its_binding_is_seen_and_the_next_write_mends_it() {
    for (resource, key, value) in
        [(POLICIES, "failurePolicy", json!("Ignore")), (BINDINGS, "validationActions", json!(["Warn"]))]
    {
        let fleet = Fleet::new();
        let list = list_of(&fleet);
        list.add(&[]).await.unwrap();
        assert!(list.is_intact().await.unwrap() && fleet.scene.api.store().history.is_empty());
        list.add(&[entry("a", &[], "")]).await.unwrap();
        let mut object = fleet.scene.api.store().get(resource, RevocationList::POLICY).unwrap();
        object["spec"][key] = value;
        fleet.scene.api.store().put(resource, object);
        assert!(!list.is_intact().await.unwrap());
        list.add(&[entry("b", &[], "")]).await.unwrap();
        assert!(list.is_intact().await.unwrap());

        let get = |resource| fleet.scene.api.store().get(resource, RevocationList::POLICY).unwrap();
        let (policy, binding) = (get(POLICIES), get(BINDINGS));
        assert_eq!(binding["spec"], json!({"policyName": RevocationList::POLICY, "validationActions": ["Deny"]}));
        assert_eq!(
            policy["spec"]["validations"][0]["expression"],
            "!(request.userInfo.username in ['system:node:a', 'system:node:b'])"
        );
        assert!(policy["metadata"]["annotations"]["a/revoked"].is_string());
        list.remove(&"a".parse().unwrap(), None).await.unwrap();
        assert_eq!(names(&list).await, ["b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn it_has_room_for_1000_names_or_for_256_kib_of_notes_and_a_write_beyond_that_lists_nothing() {
    for (reason, room) in [(String::new(), 1000), ("x".repeat(600), 504)] {
        let list = list_of(&Fleet::new());
        let entries = Vec::from_iter((0..=room).map(|n| entry(&format!("n{n:04}"), &[], &reason)));
        list.add(&entries[..room - 1]).await.unwrap();
        let refusal = list.add(&entries[room - 1..]).await.unwrap_err().to_string();
        assert!(refusal.contains(&format!("it has {} names, and no room for 2 more", room - 1)), "{refusal}");
        list.add(&entries[room - 1..room]).await.unwrap();
        let listed = list.entries().await.unwrap();
        assert!(listed.len() == room && listed[0].note.as_ref().unwrap().reason.len() >= reason.len().min(400));
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_conflict_is_tried_again_and_only_what_is_missing_may_fail_to_be_deleted() {
    for (verb, status, is_done) in
        [("put", 409, true), ("put", 404, true), ("put", 500, false), ("delete", 404, true), ("delete", 500, false)]
    {
        let fleet = Fleet::new();
        let list = list_of(&fleet);
        list.add(&[entry("a", &[], "")]).await.unwrap();
        fleet.scene.api.fail(verb, POLICIES, Fault::Status(status));
        let write = async {
            match verb {
                "put" => list.add(&[entry("b", &[], "")]).await,
                _ => list.remove(&"a".parse().unwrap(), None).await,
            }
        };
        let recover = async {
            pass(1.0).await;
            fleet.scene.api.recover();
        };
        assert_eq!(tokio::join!(write, recover).0.is_ok(), is_done, "{verb} {status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_is_marked_once_until_it_is_restored() {
    let (fleet, _replica, _) = joined().await;
    let (list, first) = (list_of(&fleet), fleet.now());
    list.mark("one", first).await.unwrap();
    pass(5.0).await;
    list.mark("one", fleet.now()).await.unwrap();
    assert_eq!(stored(&fleet, "one").spec.revoked, Some(first));
    list.unmark("one").await.unwrap();
    assert_eq!(stored(&fleet, "one").spec.revoked, None);
}

#[tokio::test(start_paused = true)]
async fn the_config_map_of_an_earlier_chart_is_read_and_loses_only_a_restored_machines_entries() {
    let fleet = Fleet::new();
    let list = list_of(&fleet);
    assert_eq!(list.fingerprints().await.unwrap(), None);
    let data = json!({"aa": "one 2027-01-01T00:00:00Z", "bb": "one-more"});
    fleet.scene.api.store().put(CONFIG_MAPS, json!({"metadata": {"name": RevocationList::NAME}, "data": data}));
    list.unmark("one").await.unwrap();
    assert_eq!(json!(list.fingerprints().await.unwrap()), json!({"bb": "one-more"}));

    fleet.scene.api.fail("patch", RECORDS, Fault::Status(500));
    assert!(list.unmark("one").await.is_err());
    fleet.scene.api.fail("get", CONFIG_MAPS, Fault::Status(500));
    assert!(list.fingerprints().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_trial_write_counts_as_refused_only_if_the_list_refused_it() {
    let fleet = Fleet::new();
    let (list, name) = (list_of(&fleet), "a".parse::<NodeName>().unwrap());
    let tried = async || [list.refuses(&name, None).await.ok(), list.refuses(&name, Some(stranger())).await.ok()];
    assert_eq!(tried().await, [Some(false); 2]);
    for (policy, expected) in
        [(RevocationList::POLICY, [Some(true); 2]), (RevocationList::NAME, [None, Some(true)]), ("another", [None; 2])]
    {
        fleet.scene.api.fail("put", EVENTS, Fault::Refused(policy));
        assert_eq!(tried().await, expected, "{policy}");
    }
}

#[tokio::test(start_paused = true)]
async fn its_annotations_may_fill_the_api_servers_limit_to_the_byte() {
    for (excess, fits) in [(0, true), (1, false)] {
        let (fleet, listed) = (Fleet::new(), [entry("a", &[], "")]);
        list_of(&fleet).add(&listed).await.unwrap();
        let mut policy = fleet.scene.api.store().get(POLICIES, RevocationList::POLICY).unwrap();
        let annotations = &mut policy["metadata"]["annotations"];
        let used = "a/revoked".len() + annotations["a/revoked"].as_str().unwrap().len() + "x".len();
        annotations["x"] = "x".repeat((256 << 10) - used + excess).into();
        fleet.scene.api.store().put(POLICIES, policy);
        assert_eq!(list_of(&fleet).add(&listed).await.is_ok(), fits);
    }
}
