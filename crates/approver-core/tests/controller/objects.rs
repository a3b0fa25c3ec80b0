//! No object, however odd or large, keeps another from being served.

use approver_core::testing::Csr;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::scene::{Scene, not_listed, pass};
use fakes::api_server::{CSRS, NODES};

const LAST_SECOND: &str = "9999-12-31T23:59:59Z";

fn node(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "creationTimestamp": "2026-01-01T00:00:00Z", "labels": {"a": "b"}},
        "spec": {"taints": [{"key": "a", "timeAdded": "2026-01-01T00:00:00Z"}]},
        "status": {
            "addresses": [{"type": "InternalIP", "address": "10.0.1.5"}],
            "conditions": [{"type": "Ready", "status": "False", "lastHeartbeatTime": "2026-01-01T00:00:00Z"}],
        },
    })
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_node_is_ready_and_an_unreadable_request_is_named() {
    let scene = Scene::new();
    let (mut dated, mut broken) =
        (scene.stored("dated", Csr::bootstrap("a")), scene.stored("broken", Csr::bootstrap("b")));
    dated["metadata"]["managedFields"] = json!([{"time": LAST_SECOND}]);
    broken["spec"]["request"] = "not base64".into();
    let (mut late, mut shapeless) = (node("late"), node("shapeless"));
    late["status"]["conditions"][0]["lastHeartbeatTime"] = LAST_SECOND.into();
    shapeless["status"] = 7.into();
    for (resource, object) in [(CSRS, dated), (CSRS, broken), (NODES, late), (NODES, shapeless)] {
        scene.api.store().put(resource, object);
    }
    ["late", "shapeless"].into_iter().for_each(|node| scene.join(node));
    let replica = scene.run().await;
    pass(1.0).await;

    assert_eq!(
        ["dated", "broken", "late", "shapeless"].map(|it| scene.state(it)),
        ["Approved", "Pending", "Pending", "Pending"]
    );
    assert_eq!((scene.events("NodeExists"), scene.logged(r#"the CSR "broken" cannot be read"#)), (2, 1));
    let unreadable = || [CSRS, NODES].map(|it| replica.metric(&format!(r#"unreadable_objects{{resource="{it}"}}"#)));
    assert_eq!(unreadable(), [Some(1), Some(2)]);

    let again = scene.api.store().get(NODES, "shapeless").unwrap();
    scene.api.store().put(NODES, again);
    pass(0.1).await;
    assert_eq!(scene.logged("so it counts as Ready"), 2);

    scene.api.store().delete(CSRS, "broken");
    scene.node("late", false);
    pass(1.0).await;
    assert_eq!((unreadable(), &*scene.state("late")), ([Some(0), Some(1)], "Approved"));
}

#[tokio::test(start_paused = true)]
async fn what_does_not_fit_in_memory_is_listed_again_and_keeps_nobody_else_waiting() {
    let scene = Scene::new();
    scene.register.object("heavy", not_listed().lasting());
    let heavy = Csr::bootstrap("heavy").annotation("kube-approver.io/x", &"x".repeat(250_000));
    (0..220).for_each(|n| scene.file(&format!("heavy-{n}"), heavy.clone()));
    let replica = scene.run().await;
    scene.join("honest");
    pass(1.0).await;
    assert_eq!(scene.state("honest"), "Approved");
    assert!(replica.metric("pending_requests").unwrap() <= (48 << 20) / 250_000);

    scene.register.admit("heavy");
    pass(190.0).await;
    assert!((0..220).all(|n| scene.state(&format!("heavy-{n}")) == "Approved"));
    let lists = scene.api.store().lists;
    pass(400.0).await;
    assert_eq!(scene.api.store().lists, lists);
}

/// What replaces one field. `None` takes it out.
fn oddity() -> impl Strategy<Value = Option<Value>> {
    let times = [LAST_SECOND, "0000-01-01T00:00:00Z", "9999-12-30T22:00:00Z", "1969-12-31T23:59:60Z", "soon", ""];
    let others = vec![json!(null), json!(-1), json!(1e300), json!(true), json!([]), json!([null]), json!({"a": {}})];
    proptest::option::weighted(
        0.8,
        prop_oneof![
            4 => select(times.to_vec()).prop_map(Value::from),
            3 => select(others),
            2 => any::<String>().prop_map(Value::from),
            1 => (0..400_000_usize).prop_map(|size| "QUFB".repeat(size / 4).into()),
            1 => (0..200).prop_map(|depth| (0..depth).fold(json!(0), |inner, _| json!([inner]))),
        ],
    )
}

/// Every field but those by which the API server itself finds and selects an object.
fn fields(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => {
            map.iter().map(|(key, child)| (format!("{at}/{}", key.replace('/', "~1")), child)).collect()
        }
        Value::Array(items) => items.iter().enumerate().map(|(n, child)| (format!("{at}/{n}"), child)).collect(),
        _ => Vec::new(),
    };
    let is_the_servers =
        ["", "/metadata", "/metadata/name", "/metadata/uid", "/spec", "/spec/signerName"].contains(&at);
    let own = (!is_the_servers).then(|| at.to_owned());
    children.iter().flat_map(|(at, child)| fields(child, at)).chain(own).collect()
}

fn spoil(mut object: Value, changes: &[(Index, Option<Value>)]) -> Value {
    for (which, oddity) in changes {
        let fields = fields(&object, "");
        let Some(field) = fields.get(which.index(fields.len().max(1))) else { break };
        let (parent, key) = field.rsplit_once('/').unwrap();
        match (oddity, object.pointer_mut(parent).unwrap()) {
            (None, Value::Object(parent)) => _ = parent.remove(&key.replace("~1", "/")),
            (oddity, _) => *object.pointer_mut(field).unwrap() = oddity.clone().unwrap_or_default(),
        }
    }
    object
}

/// A field, and what to put in it. With nothing, it is removed.
type Change = (Index, Option<Value>);

async fn honest_requests_are_approved_among(odd: Vec<(u8, Vec<Change>)>) {
    let scene = Scene::new();
    scene.register.leave_out("held");
    let put_all = |round: &str| {
        for (n, (kind, changes)) in odd.iter().enumerate() {
            let name = format!("{round}-{n}");
            let mut csr = scene.stored(&name, Csr::bootstrap(if *kind == 1 { "held" } else { "odd" }).extra("a", "b"));
            csr["metadata"]["managedFields"] = json!([{"time": "2026-01-01T00:00:00Z", "fieldsV1": {}}]);
            csr["metadata"]["annotations"] = json!({"kube-approver.io/attestation": "x"});
            let type_ = if *kind == 2 { "Approved" } else { "Custom" };
            csr["status"] = json!({"conditions": [{"type": type_, "status": "True", "lastUpdateTime": LAST_SECOND}]});
            let (resource, object) = if *kind == 0 { (NODES, node(&name)) } else { (CSRS, csr) };
            scene.api.store().put(resource, spoil(object, changes));
        }
    };
    put_all("listed");
    scene.join("z-listed");
    let replica = scene.run().await;
    put_all("watched");
    put_all("listed");
    scene.join("z-watched");
    pass(3.0).await;

    assert_eq!([scene.state("z-listed"), scene.state("z-watched")], ["Approved"; 2]);
    assert!(replica.is_ready() && scene.api.store().lists == 3, "a watch had to start over");
}

proptest! {
    #![proptest_config(Config {
        cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn properties_an_honest_request_is_approved_whatever_else_the_cluster_holds(
        odd in prop::collection::vec((0..4_u8, prop::collection::vec((any::<Index>(), oddity()), 1..4)), 1..8)
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(honest_requests_are_approved_among(odd));
    }
}
