//! `--leader-election`.

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use lab::{Front, Replica};

use crate::faults::Scene;

const ELECT: &[&str] = &["--leader-election"];

async fn lease(scene: &Scene) -> LeaseSpec {
    Api::<Lease>::namespaced(scene.cluster.admin.clone(), "kube-system")
        .get("kube-approver")
        .await
        .unwrap()
        .spec
        .unwrap()
}

async fn leading(replica: Replica) -> Replica {
    replica.metric_reaches("leader", 1).await;
    replica
}

#[tokio::test]
async fn a_standby_is_ready_and_idle_and_takes_over_from_a_killed_leader() {
    let mut scene = Scene::new(&[]).await;
    let leader = leading(scene.approver(ELECT).await).await;
    let standby = scene.approver(ELECT).await;
    scene.wave(10).await;
    scene.settles().await;
    for work in ["decisions_total", "aws_requests_total"] {
        assert!(leader.metric(work).await > 0.0 && standby.samples(work).await.is_none(), "{work}");
    }

    drop(leader);
    let last = lease(&scene).await;
    scene.wave(10).await;
    scene.settles().await;
    let gap = lease(&scene).await.acquire_time.unwrap().0.duration_since(last.renew_time.unwrap().0);
    assert!(gap.as_secs() >= 15, "the standby did not wait for the Lease to run out: {gap:?}");
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_before_the_standby_starts() {
    let mut scene = Scene::new(&[]).await;
    let (leader, proxy) = scene.approver_behind_proxy(ELECT).await;
    let (leader, standby) = (leading(leader).await, scene.approver(ELECT).await);

    proxy.cut(true);
    scene.wave(10).await;
    let standby = leading(standby).await;
    assert_eq!(leader.metric("leader").await, 0.0);

    proxy.cut(false);
    scene.wave(10).await;
    scene.settles().await;
    assert_eq!((leader.metric("leader").await, leader.samples("decisions_total").await), (0.0, None));
    assert!(standby.metric("decisions_total").await > 0.0);
}

#[tokio::test]
async fn sigterm_frees_the_lease_at_once() {
    let mut scene = Scene::new(&[]).await;
    leading(scene.approver(ELECT).await).await.terminate().await.expect(0, "");
    assert_eq!(lease(&scene).await.holder_identity, None);

    let _next = leading(scene.approver(ELECT).await).await;
    let holder = lease(&scene).await.holder_identity;
    scene.approver(ELECT).await.terminate().await.expect(0, "");
    assert_eq!(lease(&scene).await.holder_identity, holder, "a standby freed a Lease that was not its own");
    scene.wave(1).await;
    scene.settles().await;
}

#[tokio::test]
async fn a_leader_whose_watch_is_broken_steps_down_though_its_lease_works() {
    let mut scene = Scene::new(&[]).await;
    let front = Front::to(&scene.cluster).await;
    let leader = leading(scene.approver_at(&front.kubeconfig, ELECT).await).await;
    let standby = scene.approver(ELECT).await;

    front.refuse("GET", "/nodes", 500);
    front.end_answers();
    let _standby = leading(standby).await;
    leader.says("stepping down").await;
    assert_eq!((leader.metric("leader").await, leader.metric("synced").await), (0.0, 0.0));
    scene.wave(3).await;
    scene.settles().await;
}
