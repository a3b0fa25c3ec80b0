//! What could keep `run` from deciding without failing outright: late facts, silence and a full pipe.

use approver_core::csr::State;
use approver_core::testing::Csr;
use lab::aws::{Fault, Instance};
use lab::{Cluster, Front, Replica, eventually};

use crate::faults::Scene;

#[tokio::test]
async fn holds_share_their_calls_and_an_honest_node_gets_through_a_flood_of_them() {
    let scene = Scene::new(&[]).await;
    let approver = scene.approver(&[]).await;
    let nodes = Vec::from_iter((0..200).map(Instance::worker));
    scene.cluster.file_all((1000..1200).map(|n| Csr::bootstrap(&Instance::worker(n).name))).await;
    scene.cluster.file_all(nodes.iter().map(Instance::bootstrap)).await;
    approver.metric_reaches("waiting_nodes", 400).await;

    let (calls, looks) = (scene.aws.calls(), approver.metric("queue_retries_total").await);
    let enough = async || (approver.metric("queue_retries_total").await >= looks + 1000.0).then_some(());
    eventually("a thousand more looks", enough).await;
    nodes.into_iter().for_each(|node| scene.aws.put(node));
    approver.metric_reaches(r#"decisions_total{kind="bootstrap",verdict="approve""#, 200).await;
    approver.metric_reaches("waiting_nodes", 200).await;

    let looks = approver.metric("queue_retries_total").await - looks;
    assert!((scene.aws.calls() - calls) as f64 <= looks / 10.0, "{} calls for {looks}", scene.aws.calls() - calls);
    assert_eq!(scene.aws.cloud().abuses, [""; 0]);
}

#[tokio::test]
async fn half_an_address_is_neither_approved_nor_a_reason_to_deny() {
    let (scene, node) = (Scene::new(&[]).await, Instance { ip: "10.77.0.15".into(), ..Instance::worker(0) });
    scene.aws.put(node.clone());
    scene.aws.set_fault(Some(Fault::EndAfter("<privateIpAddress>10.77.0.1")));
    let approver = scene.approver(&[]).await;
    let names = scene.cluster.file_all(["10.77.0.1", "10.77.0.15"].map(|ip| Csr::serving(&node.id, [ip]))).await;
    for name in &names {
        assert_eq!(approver.logged(name, "Unavailable").await["verdict"], "hold");
    }
    scene.assert_pending(&names).await;

    scene.aws.set_fault(None);
    approver.logged(&names[0], "SanNotOwned").await;
    approver.logged(&names[1], "AutoApproved").await;
}

#[tokio::test]
async fn an_audit_waits_for_ec2_to_list_the_instance() {
    let (scene, node) = (Scene::new(&[]).await, Instance::worker(0));
    let approver = scene.approver(&["--audit"]).await;
    let name = scene.cluster.file(node.bootstrap()).await;
    scene.cluster.kubectl_ok(&format!("certificate approve {name}")).await;
    approver.metric_reaches("approved_by_others_total", 1).await;
    let calls = scene.aws.calls();
    eventually("more looks", async || (scene.aws.calls() > calls + 3).then_some(())).await;

    scene.aws.put(node);
    approver.says("approved by someone else, and sound").await;
    assert!(!approver.stderr().contains("approved by someone else, but"));
}

#[tokio::test]
async fn connections_that_go_silent_are_noticed_and_replaced() {
    let (mut scene, joined) = (Scene::new(&[]).await, Instance::worker(500));
    let (approver, proxy) = scene.approver_behind_proxy(&[]).await;
    scene.wave(20).await;
    scene.settles().await;

    proxy.silence_connections();
    scene.aws.put(joined.clone());
    scene.cluster.add_node(&joined.name, Cluster::readiness(true)).await;
    approver.says("could not watch nodes").await;
    // Each watch comes back in its own time, and until the last has, a request may be held as `Unavailable`.
    let name = scene.cluster.file(joined.bootstrap()).await;
    approver.logged(&name, "NodeExists").await;
    scene.assert_pending(&[name]).await;
    scene.wave(20).await;
    scene.settles().await;
}

#[tokio::test]
async fn a_throttled_approval_is_judged_again_before_it_is_sent_again() {
    let (scene, node) = (Scene::new(&[]).await, Instance::worker(0));
    scene.aws.put(node.clone());
    let front = Front::to(&scene.cluster).await;
    let approver = scene.approver_at(&front.kubeconfig, &[]).await;
    front.refuse("PATCH", "/approval", 429);
    let name = scene.cluster.file(node.bootstrap()).await;
    let line = approver.logged(&name, "Unavailable").await;
    assert!(line["message"].as_str().unwrap().contains("the API server is throttling us"), "{line}");

    scene.cluster.add_node(&node.name, Cluster::readiness(true)).await;
    front.recover();
    approver.logged(&name, "NodeExists").await;
    assert_eq!(scene.cluster.state(&name).await, State::Pending);
}

#[tokio::test]
async fn a_throttled_write_waits_as_long_as_it_is_told_to() {
    let scene = Scene::new(&[]).await;
    let front = Front::to(&scene.cluster).await;
    let approver = scene.approver_at(&front.kubeconfig, &[]).await;
    for ((method, path), n) in [("POST", "/nodeidentities"), ("PATCH", "/approval")].into_iter().zip(0..) {
        scene.aws.put(Instance::worker(n));
        front.refuse(method, path, 429);
        let (before, name) = (std::time::Instant::now(), scene.cluster.file(Instance::worker(n).bootstrap()).await);
        approver.logged(&name, "Unavailable").await;
        front.recover();
        approver.logged(&name, "AutoApproved").await;
        assert!(before.elapsed().as_secs() >= Front::RETRY_AFTER.into(), "{path}");
    }
}

#[tokio::test]
async fn a_denials_event_is_sent_again_until_it_is_stored() {
    let scene = Scene::new(&[]).await;
    let front = Front::to(&scene.cluster).await;
    let approver = scene.approver_at(&front.kubeconfig, &[]).await;
    front.refuse("POST", "/events", 500);
    let name = scene.cluster.file(Csr::bootstrap("*")).await;
    approver.says("could not record an Event").await;

    front.recover();
    let event = eventually("the Event", async || scene.cluster.events(&name).await.pop()).await;
    assert_eq!(event.reason.unwrap(), "BadSubject");
}

#[tokio::test]
async fn a_log_that_nobody_reads_costs_lines_and_nothing_else() {
    let mut scene = Scene::new(&[]).await;
    let (_unread, stderr) = std::io::pipe().unwrap();
    let mut command = Replica::command(&scene.cluster.admin_kubeconfig, &scene.aws.url, &["--ignore-nodes=fargate-*"]);
    let approver = Replica::spawn_with(&mut command, Some(stderr.into())).ready().await;
    let ignored = Csr::bootstrap("fargate-1");
    scene.cluster.file_all((0..4600).map(|n| ignored.clone().named(&format!("csr-{n}")))).await;
    approver.metric_reaches("ignored_pending_requests", 4600).await;

    scene.wave(3).await;
    scene.settles().await;
    assert!(approver.metric("log_lines_dropped_total").await > 0.0);
    assert_eq!(approver.probe("/readyz").await, Some(200));
    approver.terminate().await.expect(0, "");
}
