//! A management cluster in memory, which changes, lags and fails.

use std::sync::Arc;
use std::time::Duration;

use approver_core::Purpose;
use approver_core::identity::Origin;
use approver_core::source::{Fate, Source};
use fakes::api_server::{ANY, ApiServer, Fault};
use tokio::time::sleep;

use super::*;

struct Management(ApiServer);

/// Where an object is stored.
fn place(object: &Value) -> (&'static str, &str) {
    let resource = format!("{}s", object["kind"].as_str().unwrap().to_lowercase());
    (resource.leak(), object["metadata"]["name"].as_str().unwrap())
}

impl Management {
    /// With a fault, every path that has its part gets its status.
    fn start(fault: Option<(&'static str, u16)>) -> (Self, Arc<ClusterApi>) {
        let api = ApiServer::default();
        two_machines(TRUSTED).into_iter().for_each(|object| _ = api.store().put(place(&object).0, object));
        fault.into_iter().for_each(|(part, code)| api.fail(ANY, part, Fault::Status(code)));
        let source = Arc::new(ClusterApi::watch(api.client(), policy()));
        (Self(api), source)
    }

    /// Puts an object in the place of one of [`two_machines`], or with `None` deletes that.
    fn change(&self, at: usize, object: Option<Value>) {
        let (first, mut store) = (two_machines(TRUSTED).remove(at), self.0.store());
        let (resource, name) = place(&first);
        match object {
            Some(object) => _ = store.put(resource, object),
            None => store.get(resource, name).into_iter().for_each(|_| _ = store.delete(resource, name)),
        }
    }

    /// The same, and no watch hears of it.
    fn set_quietly(&self, at: usize, object: Option<Value>) {
        self.0.quietly(|| self.change(at, object));
    }

    async fn set(&self, at: usize, object: Option<Value>) {
        self.change(at, object);
        sleep(Duration::from_millis(10)).await;
    }
}

async fn ask(source: &Arc<ClusterApi>, csr: Csr) -> &'static str {
    Approver::new(source.clone()).judge(&csr.build(), Purpose::Forecast).await.reason.code()
}

fn paused() -> Value {
    let mut cluster = cluster();
    cluster["spec"]["paused"] = json!(true);
    cluster
}

#[tokio::test(start_paused = true)]
async fn what_a_machine_or_a_config_no_longer_has_is_forgotten() {
    let (management, source) = Management::start(None);
    assert_eq!(ask(&source, bootstrap("a", "a")).await, "AutoApproved");
    let mut moved = machine("a", TRUSTED, &["10.0.0.3"]);
    moved["spec"]["providerID"] = json!("cloud://moved");
    management.set(0, Some(moved)).await;
    for (node, address, expected) in
        [("a", "10.0.0.3", "AutoApproved"), ("a", "10.0.0.1", "SanNotListed"), ("b", "10.0.0.1", "SanNotListed")]
    {
        assert_eq!(ask(&source, Csr::serving(node, [address])).await, expected, "{node} {address}");
    }
    assert_eq!(
        (ask(&source, bootstrap("a", "a")).await, source.machine_with_provider_id("cloud://a")),
        ("AutoApproved", None)
    );

    let mut copy = config("b");
    copy["spec"] = config("a")["spec"].take();
    for (config, expected) in [(Some(copy), "RequesterNotProven"), (None, "AutoApproved")] {
        management.set(3, config).await;
        assert_eq!(ask(&source, bootstrap("a", "a")).await, expected);
    }
    let mut unreadable = machine("b", TRUSTED, &[]);
    unreadable["spec"] = json!(1);
    management.set(2, Some(unreadable)).await;
    assert_eq!(ask(&source, Csr::renewal("b")).await, "InstanceNotFound");
}

#[tokio::test(start_paused = true)]
async fn a_new_list_drops_what_went_while_the_watch_was_down() {
    for (at, expected) in [(0, "InstanceNotFound"), (1, "RequesterNotProven"), (3, "AutoApproved"), (4, "Unavailable")]
    {
        let (management, source) = Management::start(None);
        assert_eq!(ask(&source, bootstrap("a", "a")).await, "AutoApproved");
        management.set_quietly(at, None);
        management.0.store().expire(place(&two_machines(TRUSTED)[at]).0);
        sleep(Duration::from_millis(10)).await;
        assert_eq!(ask(&source, bootstrap("a", "a")).await, "Unavailable");
        sleep(Duration::from_secs(2)).await;
        assert_eq!(ask(&source, bootstrap("a", "a")).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn it_holds_unless_it_sees_all_that_the_management_cluster_has() {
    for (fault, renewal, joining) in [
        (("v1beta2", 404), "AutoApproved", "AutoApproved"),
        (("kubeadmconfigs", 404), "AutoApproved", "RequesterNotProven"),
        (("kubeadmconfigs", 403), "Unavailable", "Unavailable"),
        (("kubeadmcontrolplanes", 404), "AutoApproved", "AutoApproved"),
        (("kubeadmconfigtemplates", 403), "Unavailable", "Unavailable"),
        (("machines", 404), "Unavailable", "Unavailable"),
        (("clusters", 500), "Unavailable", "Unavailable"),
    ] {
        let (_management, source) = Management::start(Some(fault));
        assert_eq!(
            [ask(&source, Csr::renewal("a")).await, ask(&source, bootstrap("a", "a")).await],
            [renewal, joining]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_its_own_cluster_pauses_it() {
    for (name, expected) in [("prod", "Unavailable"), ("test", "InstanceNotFound")] {
        let (management, source) = Management::start(None);
        assert_eq!(ask(&source, Csr::renewal("c")).await, "InstanceNotFound");
        let mut cluster = paused();
        cluster["metadata"]["name"] = json!(name);
        management.set(4, Some(cluster)).await;
        assert_eq!(ask(&source, Csr::renewal("c")).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn no_denial_rests_on_a_watch_that_is_behind() {
    for (at, object, expected) in [
        (3, None, "SanNotOwned"),
        (1, None, "Unavailable"),
        (0, Some(machine("a", TRUSTED, &["10.0.0.2"])), "Unavailable"),
        (2, Some(machine("b", TRUSTED, &[])), "Unavailable"),
        (2, None, "Unavailable"),
        (4, Some(paused()), "Unavailable"),
    ] {
        let (management, source) = Management::start(None);
        assert_eq!(ask(&source, Csr::renewal("a")).await, "AutoApproved");
        management.set_quietly(at, object);
        assert_eq!(ask(&source, Csr::serving("a", ["10.0.0.2"])).await, expected, "{at}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_is_gone_only_if_it_is_missing_between_two_sights_of_a_cluster_at_rest() {
    for (before, machine, after, fate) in [
        (Some(cluster()), None, cluster(), Fate::Gone),
        (Some(cluster()), Some(machine("b", TRUSTED, &[])), cluster(), Fate::Alive),
        (Some(paused()), None, cluster(), Fate::Unknown),
        (Some(cluster()), None, paused(), Fate::Unknown),
        (None, None, cluster(), Fate::Unknown),
    ] {
        let (management, source) = Management::start(None);
        assert_eq!(source.fate("fleet.b", &Origin::default()).await, Ok(Fate::Alive));
        management.set(2, None).await;
        management.set_quietly(2, machine);
        management.set_quietly(4, before);
        management.0.after_each_call(move |store, verb, resource, _| {
            if (verb, resource) == ("get", "machines") {
                store.put("clusters", after.clone());
            }
        });
        assert_eq!(source.fate("fleet.b", &Origin::default()).await, Ok(fate));
    }
}

async fn ended(source: &ClusterApi) -> String {
    Vec::from_iter(source.ended().await.unwrap_or_default()).join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_machine_has_ended_from_the_start_of_its_deletion_for_an_hour_or_until_it_is_made_anew() {
    let (management, source) = Management::start(None);
    let mut deleting = machine("b", TRUSTED, &[]);
    deleting["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    assert_eq!(ended(&source).await, "");
    for (object, expected) in
        [(Some(deleting), "fleet.b"), (None, "fleet.b"), (Some(machine("b", TRUSTED, &[])), ""), (None, "fleet.b")]
    {
        management.set(2, object).await;
        assert_eq!(ended(&source).await, expected);
    }
    sleep(Duration::from_hours(1)).await;
    assert_eq!(ended(&source).await, "");
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_moved_or_is_only_missing_from_a_list_has_not_ended() {
    for is_seen in [true, false] {
        let (management, source) = Management::start(None);
        ended(&source).await;
        if is_seen {
            management.set(4, Some(paused())).await
        } else {
            management.set_quietly(4, Some(paused()))
        }
        management.set(2, None).await;
        assert_eq!(ended(&source).await, "", "{is_seen}");
    }
    let (management, source) = Management::start(None);
    ended(&source).await;
    management.set_quietly(2, None);
    management.0.store().expire("machines");
    sleep(Duration::from_secs(5)).await;
    assert_eq!((source.listed().len(), &*ended(&source).await), (1, ""));
}

#[tokio::test(start_paused = true)]
async fn it_tells_whose_facts_have_changed_and_after_a_list_that_all_may_have() {
    let (management, source) = Management::start(None);
    let mut news = approver_core::source::Source::changes(&*source).unwrap().subscribe();
    let mut heard = || {
        let names = std::iter::from_fn(|| news.try_recv().ok());
        Vec::from_iter(names.map(|name| name.map_or("all".to_owned(), |it| it.to_string()))).join(" ")
    };
    sleep(Duration::from_secs(1)).await;
    assert_eq!(heard(), "all all all all all");
    for (at, object, expected) in
        [(0, machine("a", TRUSTED, &[]), "a a-infra"), (4, paused(), "all"), (4, paused(), "")]
    {
        management.set(at, Some(object)).await;
        assert_eq!(heard(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_lost_while_a_watch_is_down_or_its_cluster_is_gone() {
    for (fault, has_cluster, is_lost) in
        [(None, true, false), (None, false, true), (Some(("machines", 500)), true, true)]
    {
        let (management, source) = Management::start(fault);
        sleep(Duration::from_secs(1)).await;
        management.set(4, has_cluster.then(cluster)).await;
        sleep(Duration::from_secs(2)).await;
        assert_eq!(source.changes().unwrap().is_lost(), is_lost, "{fault:?} {has_cluster}");
    }
}
