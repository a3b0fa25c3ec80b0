//! The times of verifying Nodes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use approver_core::identity::{Note, Origin, Records, Revocation, RevocationList};
use approver_core::source::*;
use approver_core::{Approver, Context, Controller, Kind, NodeLabels, Reason, Request, San, Unavailable, async_trait};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::scene::{Replica, Scene, pass, wall_clock};
use fakes::api_server::{CSRS, Fault, NODES, RECORDS};

const POOL: &str = "node-restriction.kubernetes.io/pool";
const REASONS: [&str; 3] = ["NoMachine", "FalseProviderId", "FalseAddress"];

type Change = Arc<dyn Fn(&mut Host) + Send + Sync>;

/// The machine `m-a` has the name `a` and the address 192.0.2.1.
#[derive(Clone, Default)]
struct Cloud(Arc<Mutex<State>>, Changes);

#[derive(Default)]
struct State {
    machines: HashMap<String, Change>,
    is_down: bool,
    has_forgotten: bool,
    latency: Option<f64>,
    looks: usize,
    asked_about: BTreeSet<String>,
}

impl Cloud {
    fn put(&self, name: &str, change: impl Fn(&mut Host) + Send + Sync + 'static) {
        self.0.lock().machines.insert(name.to_owned(), Arc::new(change));
    }

    fn end(&self, name: &str) {
        self.0.lock().machines.remove(name);
    }
}

#[async_trait]
impl Source for Cloud {
    async fn find(&self, request: &Request, _: &Context<'_>) -> Result<Found, Unavailable> {
        let latency = if request.kind() == Kind::Bootstrap { Some(3.0) } else { self.0.lock().latency };
        if let Some(seconds) = latency {
            pass(seconds).await;
        }
        let (mut state, node) = (self.0.lock(), request.node());
        state.looks += 1;
        state.asked_about.insert(node.to_string());
        let change = match state.machines.get(node.as_str()) {
            _ if state.is_down => return Err(Unavailable::new("down")),
            None => return Ok(Found::Nothing(Gap::new(Reason::INSTANCE_NOT_FOUND, "it is not listed"))),
            Some(change) => change,
        };
        let mut host = Host {
            id: format!("m-{node}"),
            place: Place { group: Some("workers".to_owned()), ..Place::default() },
            names: Names::assigned([node.clone()]),
            addresses: Addresses::listed([San::parse("192.0.2.1")]),
            completeness: Completeness::Complete,
            started: None,
            first_started: None,
            admission: Admission::By("all".to_owned()),
            labels: serde_json::from_value(json!({POOL: "payments", "node-role.kubernetes.io/undeclared": ""}))
                .unwrap(),
            activity: Activity::Active,
            binding: Binding::None(String::new()),
        };
        change(&mut host);
        Ok(Found::ByName(vec![host]))
    }

    async fn fate(&self, machine: &str, _: &Origin) -> Result<Fate, Unavailable> {
        let state = self.0.lock();
        if machine == "m-hidden" {
            return Err(Unavailable::new("down"));
        }
        let is_listed = state.machines.contains_key(&machine[2..]);
        Ok(if is_listed {
            Fate::Alive
        } else if state.has_forgotten {
            Fate::Unknown
        } else {
            Fate::Gone
        })
    }

    fn replayable_proof(&self, _: &Request) -> Option<String> {
        None
    }

    fn changes(&self) -> Option<&Changes> {
        Some(&self.1)
    }

    fn machine_with_provider_id(&self, provider_id: &str) -> Option<String> {
        provider_id.strip_prefix("lab://").map(str::to_owned)
    }

    fn node_label_keys(&self) -> BTreeSet<String> {
        [POOL.to_owned()].into()
    }
}

struct Setting {
    scene: Scene,
    cloud: Cloud,
    replica: Replica,
}

impl Setting {
    async fn start(dry_run: bool, prepare: impl FnOnce(&Scene, &Cloud)) -> Self {
        let (scene, cloud) = (Scene::new(), Cloud::default());
        prepare(&scene, &cloud);
        let start = scene.start;
        let approver = Approver::new(Arc::new(cloud.clone())).ignore_nodes(["fargate-*".parse().unwrap()]);
        let controller = Controller::new(scene.api.client(), approver.clock(move || wall_clock(start)));
        let replica = Replica::start(controller.verify_nodes(true).dry_run(dry_run), None).await;
        Self { scene, cloud, replica }
    }

    /// With the labelled Node `a`.
    async fn with_a_node() -> Self {
        let it = Self::start(false, |_, cloud| cloud.put("a", |_| {})).await;
        register(&it.scene, "a", true);
        pass(1.5).await;
        assert_eq!(it.labels("a"), ["group=workers", "machine=m-a", "pool=payments", "own=mine"]);
        it
    }

    /// With the honest Nodes `n0`, `n1` and so on.
    async fn dry_run_with_nodes(count: usize) -> Self {
        Self::start(true, |scene, cloud| {
            for name in (0..count).map(|n| format!("n{n}")) {
                cloud.put(&name, |_| {});
                register(scene, &name, true);
            }
        })
        .await
    }

    fn labels(&self, name: &str) -> Vec<String> {
        let node = self.scene.api.store().get(NODES, name).unwrap();
        let mut labels = Vec::from_iter(node["metadata"]["labels"].as_object().unwrap());
        labels.sort_by_key(|(key, _)| *key);
        labels
            .iter()
            .map(|(key, value)| format!("{}={}", key.rsplit('/').next().unwrap(), value.as_str().unwrap()))
            .collect()
    }

    fn is_labelled(&self) -> bool {
        self.labels("a") != ["own=mine"]
    }

    fn change(&self, key: &str, field: &str, value: Value) {
        let mut node = self.scene.api.store().get(NODES, "a").unwrap();
        node[key][field] = value;
        self.scene.api.store().put(NODES, node);
    }

    fn set_ready(&self, is_ready: bool) {
        self.change("status", "conditions", conditions(is_ready));
    }

    /// The reasons whose gauges are up. Each must have had an Event.
    fn reported(&self) -> Vec<&str> {
        let is_up = |reason: &&str| self.replica.metric(&format!("unverified_nodes{{reason=\"{reason}\"}}")) != Some(0);
        REASONS.into_iter().filter(is_up).inspect(|reason| assert!(self.scene.events(reason) > 0)).collect()
    }

    fn assert_silent(&self) {
        assert_eq!((self.reported(), REASONS.map(|reason| self.scene.events(reason))), (vec![], [0; 3]));
    }
}

fn conditions(is_ready: bool) -> Value {
    json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}])
}

fn register(scene: &Scene, name: &str, is_ready: bool) {
    let metadata = json!({"name": name, "uid": fastrand::u64(..).to_string(), "labels": {"own": "mine"}});
    let status =
        json!({"conditions": conditions(is_ready), "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]});
    scene.api.store().put(NODES, json!({"metadata": metadata, "status": status}));
}

#[tokio::test(start_paused = true)]
async fn a_node_is_labelled_once_and_heartbeats_cost_nothing() {
    let it = Setting::with_a_node().await;
    pass(2.0).await;
    let looks = it.cloud.0.lock().looks;
    for second in 0..300 {
        let beat =
            json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": Timestamp::from_second(second).unwrap()}]);
        it.change("status", "conditions", beat);
        pass(1.0).await;
    }
    assert_eq!((it.scene.logged("is verified and labelled"), it.cloud.0.lock().looks - looks), (1, 10));
    it.assert_silent();
}

#[tokio::test(start_paused = true)]
async fn labels_come_off_whatever_the_node_says_and_only_a_ready_one_is_reported() {
    let refuse = |cloud: &Cloud| cloud.put("a", |host| host.admission = Admission::Refused("no".to_owned()));
    for (lose, is_ready) in
        [refuse, |cloud: &Cloud| cloud.end("a")].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let it = Setting::with_a_node().await;
        it.set_ready(is_ready);
        pass(2.0).await;
        lose(&it.cloud);
        pass(40.0).await;
        assert_eq!((it.is_labelled(), it.scene.logged("taken off")), (false, 1));
        pass(75.0).await;
        it.assert_silent();
        pass(40.0).await;
        assert_eq!(it.reported(), Vec::from_iter(is_ready.then_some("NoMachine")));

        // A moment of readiness is enough, and going quiet again takes nothing back.
        it.set_ready(true);
        it.set_ready(false);
        pass(3.0).await;
        assert_eq!((it.reported(), it.scene.events("NoMachine")), (vec!["NoMachine"], 1));
        it.cloud.put("a", |_| {});
        pass(33.0).await;
        assert_eq!((it.reported(), it.is_labelled()), (vec![], true));
    }
}

#[tokio::test(start_paused = true)]
async fn registering_anew_does_not_restart_the_two_minutes() {
    let it = Setting::start(false, |_, _| {}).await;
    for _ in 0..3 {
        assert_eq!(it.scene.events("NoMachine"), 0);
        register(&it.scene, "a", true);
        pass(50.0).await;
        it.scene.api.store().delete(NODES, "a");
        pass(2.0).await;
    }
    assert_eq!(it.reported(), ["NoMachine"]);
    pass(65.0).await;
    assert_eq!(it.reported(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_doubt_outlasts_its_node_by_ten_minutes() {
    // With the latency, it is deleted during its first look.
    for (latency, away, reports) in [(None, 590.0, 1), (None, 660.0, 0), (Some(6.0), 660.0, 0)] {
        let it = Setting::start(false, |scene, _| register(scene, "a", true)).await;
        it.cloud.0.lock().latency = latency;
        pass(5.0).await;
        it.scene.api.store().delete(NODES, "a");
        pass(away).await;
        register(&it.scene, "a", true);
        pass(20.0).await;
        assert_eq!(it.scene.events("NoMachine"), reports, "{latency:?} {away}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_report_ends_when_only_a_list_shows_that_its_node_has_gone() {
    let it = Setting::start(false, |scene, _| register(scene, "a", true)).await;
    pass(130.0).await;
    assert_eq!(it.reported(), ["NoMachine"]);
    it.scene.api.silence_open_watches();
    it.scene.api.store().delete(NODES, "a");
    pass(120.0).await;
    assert_eq!((it.replica.is_ready(), it.reported()), (true, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_revoked_node_loses_its_labels_without_waiting_for_a_pass() {
    let it = Setting::with_a_node().await;
    pass(3.0).await;
    let entry = Revocation::new("a".parse().unwrap(), Note::default());
    RevocationList::of(&it.scene.api.client()).add(&[entry]).await.unwrap();
    pass(2.0).await;
    assert!(!it.is_labelled());
}

#[tokio::test(start_paused = true)]
async fn news_of_a_machine_changes_its_labels_without_waiting_for_a_pass() {
    let it = Setting::with_a_node().await;
    pass(3.0).await;
    it.cloud.put("a", |host| host.place.group = Some("spare".to_owned()));
    it.cloud.1.of(&"a".parse().unwrap());
    pass(2.0).await;
    assert_eq!(it.labels("a")[0], "group=spare");
}

#[tokio::test(start_paused = true)]
async fn no_node_is_looked_at_until_the_approver_is_ready() {
    let it = Setting::start(false, |scene, cloud| {
        scene.api.fail("list", CSRS, Fault::Status(500));
        cloud.put("a", |_| {});
        register(scene, "a", true);
    })
    .await;
    pass(10.0).await;
    assert_eq!(it.cloud.0.lock().looks, 0);
    it.scene.api.recover();
    pass(30.0).await;
    assert!(it.is_labelled());
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_deleted_or_replaced_before_it_is_labelled_is_no_failure() {
    for (status, warnings) in [(404, 0), (409, 0), (500, 1)] {
        let it = Setting::start(false, |_, cloud| cloud.put("a", |_| {})).await;
        it.scene.api.fail("patch", NODES, Fault::Status(status));
        register(&it.scene, "a", true);
        pass(1.5).await;
        assert_eq!((it.scene.api.take_calls("patch", NODES), it.scene.logged("label a Node")), (1, warnings));
    }
}

#[tokio::test(start_paused = true)]
async fn a_false_provider_id_costs_the_labels_at_once_and_a_leftover_node_raises_nothing() {
    for (other_lives, is_ready, is_a_lie) in [(true, false, true), (false, true, true), (false, false, false)] {
        let it = Setting::with_a_node().await;
        if other_lives {
            it.cloud.put("b", |_| {});
        }
        it.set_ready(is_ready);
        it.change("spec", "providerID", json!("lab://m-a"));
        pass(3.0).await;
        assert!(it.is_labelled());
        it.change("spec", "providerID", json!("lab://m-b"));
        pass(3.0).await;
        assert_eq!((it.is_labelled(), it.reported()), (false, Vec::from_iter(is_a_lie.then_some("FalseProviderId"))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_false_address_is_reported_after_two_minutes_and_keeps_the_labels() {
    let it = Setting::with_a_node().await;
    it.change("status", "addresses", json!([{"type": "InternalIP", "address": "192.0.2.9"}]));
    pass(115.0).await;
    it.assert_silent();
    pass(10.0).await;
    assert_eq!((it.is_labelled(), it.reported()), (true, vec!["FalseAddress"]));
}

#[tokio::test(start_paused = true)]
async fn a_false_address_is_reported_although_the_node_shows_its_own_now_and_then() {
    for (own, period, reports) in [(2.0, 60.0, true), (45.0, 60.0, true), (595.0, 600.0, false)] {
        let it = Setting::with_a_node().await;
        for _ in 0..15 {
            for (address, seconds) in [("192.0.2.9", period - own), ("192.0.2.1", own)] {
                it.change("status", "addresses", json!([{"type": "InternalIP", "address": address}]));
                pass(seconds).await;
            }
        }
        assert_eq!(it.scene.events("FalseAddress") > 0, reports, "{own} of {period}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_fails_while_only_nodes_are_verified_is_announced() {
    let it = Setting::with_a_node().await;
    let announced = || (it.replica.metric("node_checks_failing"), it.scene.logged("Nodes cannot be verified"));
    assert_eq!(announced(), (Some(0), 0));
    it.cloud.0.lock().is_down = true;
    pass(160.0).await;
    assert_eq!(announced(), (Some(1), 3));
    it.cloud.0.lock().is_down = false;
    pass(70.0).await;
    assert_eq!(announced(), (Some(0), 3));
}

#[tokio::test(start_paused = true)]
async fn what_happens_to_honest_machines_raises_nothing_and_takes_no_label() {
    let unlist = |host: &mut Host| host.addresses.primary.clear();
    type Mishap = Box<dyn Fn(&Setting)>;
    let mishaps: [(&str, f64, Mishap); 9] = [
        ("down", 900.0, Box::new(|it| it.cloud.0.lock().is_down = true)),
        ("omitted", 3.0, Box::new(|it| it.cloud.end("a"))),
        (
            "not known",
            110.0,
            Box::new(|it| {
                it.cloud.0.lock().has_forgotten = true;
                it.cloud.end("a");
            }),
        ),
        ("renamed", 110.0, Box::new(|it| it.cloud.put("a", |host| host.names = Names::assigned([])))),
        ("listed late", 110.0, Box::new(move |it| it.cloud.put("a", unlist))),
        ("silent", 900.0, Box::new(move |it| (it.cloud.put("a", unlist), it.set_ready(false)).1)),
        (
            "stopped",
            900.0,
            Box::new(move |it| {
                it.cloud.put("a", move |host| (unlist(host), host.activity = Activity::Inactive(String::new())).1)
            }),
        ),
        (
            "started again",
            330.0,
            Box::new(move |it| {
                let times = (Some(Timestamp::UNIX_EPOCH), Some(wall_clock(it.scene.start)));
                it.cloud.put("a", move |host| (unlist(host), (host.first_started, host.started) = times).1);
            }),
        ),
        (
            "paused",
            900.0,
            Box::new(move |it| {
                it.cloud
                    .put("a", move |host| (unlist(host), host.completeness = Completeness::Unsettled(String::new())).1);
            }),
        ),
    ];
    for (what, seconds, mishap) in mishaps {
        let it = Setting::with_a_node().await;
        mishap(&it);
        it.change("spec", "providerID", json!("lab://m-a"));
        pass(seconds).await;
        it.cloud.0.lock().is_down = false;
        it.cloud.put("a", |_| {});
        pass(200.0).await;
        it.assert_silent();
        assert_eq!((it.is_labelled(), it.scene.logged("taken off")), (true, 0), "{what}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_no_label_holds_is_said_once_and_a_failed_write_is_made_again() {
    let it =
        Setting::start(false, |_, cloud| cloud.put("a", |host| host.place.group = Some("my group".to_owned()))).await;
    it.scene.api.fail("patch", NODES, Fault::Status(500));
    register(&it.scene, "a", true);
    pass(5.0).await;
    assert!(!it.is_labelled());
    it.scene.api.recover();
    pass(100.0).await;
    assert_eq!(
        (it.labels("a").join(" "), it.scene.logged("is left out")),
        ("machine=m-a pool=payments own=mine".into(), 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_reports_and_writes_nothing_and_ignored_nodes_are_left_alone() {
    let it = Setting::start(true, |scene, cloud| {
        cloud.put("a", |_| {});
        ["a", "ghost", "fargate-1"].into_iter().for_each(|name| register(scene, name, true));
    })
    .await;
    pass(130.0).await;
    assert_eq!(it.replica.metric(r#"unverified_nodes{reason="NoMachine"}"#), Some(1));
    assert_eq!((it.is_labelled(), it.scene.events("NoMachine"), it.scene.logged("is not verified")), (false, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_pass_takes_fifty_nodes_a_second_and_gives_way_to_requests() {
    let it = Setting::dry_run_with_nodes(1000).await;
    pass(4.0).await;
    assert_eq!(it.cloud.0.lock().looks, 200);
    // Those that find no room wait for 3 s.
    (0..600).for_each(|n| it.scene.join(&format!("n{n}")));
    pass(2.5).await;
    assert_eq!(it.cloud.0.lock().looks, 200);
    pass(22.0).await;
    assert_eq!(it.cloud.0.lock().looks, 1000 + 600);
}

#[tokio::test(start_paused = true)]
async fn a_long_pass_ends_before_the_next_begins() {
    let it = Setting::dry_run_with_nodes(1800).await;
    pass(38.0).await;
    assert_eq!(it.cloud.0.lock().asked_about.len(), 1800);
}

/// What `doctor` would say of the Node `a`.
async fn inspect(approver: Approver, is_ready: bool, provider: &str) -> Option<(&'static str, String)> {
    let scene = Scene::new();
    register(&scene, "a", is_ready);
    let mut node = scene.api.store().get(NODES, "a").unwrap();
    node["spec"] = json!({"providerID": format!("lab://{provider}")});
    let finding = approver.inspect(&serde_json::from_value(node).unwrap()).await?;
    Some((finding.reason().code(), finding.message().to_owned()))
}

fn judging_by(change: impl Fn(&mut Host) + Send + Sync + 'static) -> Approver {
    let cloud = Cloud::default();
    cloud.put("a", change);
    Approver::new(cloud)
}

#[tokio::test]
async fn a_ready_node_lies_whatever_became_of_the_machine_that_it_names_and_nothing_is_said_without_the_records() {
    let failing = Scene::new().api;
    failing.fail("list", RECORDS, Fault::Status(500));
    let unread = || judging_by(|_| {}).record_identities(Records::of(&failing.client()));
    for (approver, is_ready, expected) in
        [(judging_by(|_| {}), true, Some("FalseProviderId")), (judging_by(|_| {}), false, None), (unread(), true, None)]
    {
        assert_eq!(inspect(approver, is_ready, "m-hidden").await.map(|it| it.0), expected);
    }
}

#[tokio::test]
async fn a_node_has_no_machine_only_if_its_source_is_settled_and_has_refused_or_never_listed_it() {
    let no_machine = |why: &str| Some(("NoMachine", format!("it is Ready, and {why}")));
    assert_eq!(inspect(Approver::new(Cloud::default()), true, "m-a").await, no_machine("it is not listed"));
    for (is_refused, is_settled, expected) in
        [(true, true, no_machine("refused; admit it")), (true, false, None), (false, true, None)]
    {
        let approver = judging_by(move |host| {
            if is_refused {
                host.admission = Admission::Refused("refused; admit it".to_owned());
            }
            if is_settled {
                host.names = Names::assigned([]);
                host.completeness = Completeness::Partial(Arc::new(|_| Some(Gap::new(Reason::INSTANCE_NOT_FOUND, ""))));
            } else {
                host.completeness = Completeness::Unsettled(String::new());
            }
        });
        assert_eq!(inspect(approver, true, "m-a").await, expected, "{is_refused} {is_settled}");
    }
}

#[tokio::test]
async fn only_a_second_start_excuses_a_false_address_and_only_for_six_minutes() {
    let at = |second| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second);
    for (started, age, expected) in [(61, 359, None), (61, 360, Some("FalseAddress")), (60, 0, Some("FalseAddress"))] {
        let approver = judging_by(move |host| {
            (host.first_started, host.started) = (Some(at(0)), Some(at(started)));
            host.addresses.primary.clear();
        });
        assert_eq!(inspect(approver.clock(move || at(started + age)), true, "m-a").await.map(|it| it.0), expected);
    }
}

#[test]
fn node_labels_take_only_what_no_kubelet_can_set() {
    let read = |key: &str, value: &str| serde_json::from_value::<NodeLabels>(json!({key: value})).is_ok();
    assert!(
        read(POOL, "a-b.C_1")
            && read("example.com.node-restriction.kubernetes.io/x", "")
            && read("node-role.kubernetes.io/gpu", "")
    );
    for key in [
        "pool",
        "example.com/pool",
        "node.kubernetes.io/pool",
        "kubelet.kubernetes.io/pool",
        "topology.kubernetes.io/zone",
        "xnode-restriction.kubernetes.io/pool",
        "node-restriction.kubernetes.io.example/pool",
        "A.node-restriction.kubernetes.io/pool",
        "node-restriction.kubernetes.io/",
        "node-restriction.kubernetes.io/a/b",
        "node-role.kubernetes.io/control-plane",
        "kube-approver.node-restriction.kubernetes.io/machine",
    ] {
        assert!(!read(key, "a"), "{key}");
    }
    assert!(!["a b", "-a", "a.", &"a".repeat(64)].iter().any(|value| read(POOL, value)));
}
