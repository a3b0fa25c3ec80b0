//! AWS and the API server fail. Each test ends with every honest CSR approved, and no other.

use approver_aws::testing::bootstrap_by;
use approver_core::csr::State;
use approver_core::testing::Csr;
use kube::ResourceExt;
use lab::aws::{Aws, Fault, Instance};
use lab::{Cluster, Front, Options, Proxy, Replica, eventually};

/// A cluster with no signer, and the requests filed so far with the state that each must reach.
pub(crate) struct Scene {
    pub(crate) cluster: Cluster,
    pub(crate) aws: Aws,
    expected: Vec<(String, State)>,
    workers: u32,
}

impl Scene {
    pub(crate) async fn new(apiserver_flags: &[&str]) -> Self {
        let options = Options {
            no_signer: true,
            apiserver_flags: apiserver_flags.iter().map(|flag| flag.to_string()).collect(),
            ..Default::default()
        };
        let (cluster, aws) = tokio::join!(Cluster::with(options), Aws::start(0));
        Self { cluster, aws, expected: Vec::new(), workers: 0 }
    }

    pub(crate) async fn approver(&self, flags: &[&str]) -> Replica {
        Replica::start(&self.cluster, &self.aws.url, flags).await
    }

    /// An approver that reaches the API server through a link that can be cut.
    pub(crate) async fn approver_behind_proxy(&self, flags: &[&str]) -> (Replica, Proxy) {
        let proxy = Proxy::to(self.cluster.port).await;
        let kubeconfig = self.cluster.kubeconfig(proxy.port, &self.cluster.account_token("kube-approver").await);
        (self.approver_at(&kubeconfig, flags).await, proxy)
    }

    pub(crate) async fn approver_at(&self, kubeconfig: &str, flags: &[&str]) -> Replica {
        Replica::spawn(&mut Replica::command(kubeconfig, &self.aws.url, flags)).ready().await
    }

    /// Files requests for `honest` new workers and for three impostors, and returns their names.
    pub(crate) async fn wave(&mut self, honest: u32) -> Vec<String> {
        let workers: Vec<Instance> = (self.workers..self.workers + honest).map(Instance::worker).collect();
        let outsider = Instance::worker(self.workers + honest).in_group("batch");
        self.workers += honest + 1;
        workers.iter().chain([&outsider]).for_each(|instance| self.aws.put(instance.clone()));

        let mut requests: Vec<(Csr, State)> =
            workers.iter().map(|worker| (worker.bootstrap(), State::Approved)).collect();
        requests.push((outsider.bootstrap(), State::Pending));
        requests.push((Csr::bootstrap(&workers[0].name), State::Pending));
        requests.push((bootstrap_by(&workers[0].id, &outsider.name), State::Denied));
        let names = self.cluster.file_all(requests.iter().map(|(csr, _)| csr.clone())).await;
        self.expected.extend(names.iter().cloned().zip(requests.iter().map(|(_, state)| *state)));
        names
    }

    pub(crate) async fn assert_pending(&self, names: &[String]) {
        for name in names {
            assert_eq!(self.cluster.state(name).await, State::Pending);
        }
    }

    /// Waits for every request to reach its state, by one write and by no wrong turn.
    pub(crate) async fn settles(&self) {
        eventually("every verdict", async || {
            let csrs = self.cluster.all_csrs().await;
            let mut settled = true;
            for (name, expected) in &self.expected {
                let csr = csrs.iter().find(|csr| csr.name_any() == *name).unwrap();
                let (state, conditions) =
                    (State::of(csr), csr.status.iter().flat_map(|status| status.conditions.iter().flatten()));
                assert!(state == *expected || state == State::Pending, "{name} is {state}");
                assert!(conditions.count() <= 1);
                settled &= state == *expected;
            }
            settled.then_some(())
        })
        .await;
        assert_eq!(self.aws.cloud().abuses, [""; 0]);
    }
}

#[tokio::test]
async fn aws_throttles_fails_refuses_and_hangs() {
    let mut scene = Scene::new(&[]).await;
    let approver = scene.approver(&[]).await;
    for (fault, outcome) in [
        (Fault::ServerError, "error"),
        (Fault::Forbid, "forbidden"),
        (Fault::Hang, "timeout"),
        (Fault::Throttle, "throttled"),
    ] {
        scene.aws.set_fault(Some(fault));
        let names = scene.wave(20).await;
        for name in &names {
            assert_eq!(approver.logged(name, "Unavailable").await["verdict"], "hold");
        }
        scene.assert_pending(&names).await;
        assert!(
            approver
                .metric(&format!(r#"aws_requests_total{{operation="DescribeInstances",outcome="{outcome}"}}"#))
                .await
                > 0.0
        );

        scene.aws.set_fault(None);
        scene.settles().await;
    }
}

#[tokio::test]
async fn the_api_server_restarts() {
    let mut scene = Scene::new(&[]).await;
    let approver = scene.approver(&[]).await;
    scene.aws.set_fault(Some(Fault::Hang));
    scene.wave(50).await;

    scene.cluster.kill_apiserver();
    scene.aws.set_fault(None);
    eventually("unreadiness", async || (approver.probe("/readyz").await == Some(503)).then_some(())).await;
    assert_eq!(approver.probe("/healthz").await, Some(200));

    scene.cluster.start_apiserver().await;
    scene.wave(10).await;
    scene.settles().await;
    assert_eq!(approver.metric("approved_by_others_total").await, 0.0);
}

#[tokio::test]
async fn the_watch_expires() {
    let mut scene = Scene::new(&["--watch-cache=false", "--etcd-compaction-interval=1s"]).await;
    let gone = scene.cluster.file(Instance::worker(999).bootstrap()).await;
    let (approver, proxy) = scene.approver_behind_proxy(&["--audit"]).await;
    approver.metric_reaches("pending_requests", 1).await;
    let version = scene.cluster.csrs().list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();

    // A watch that breaks as soon as it is opened is not resumed.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    // The watch ends cleanly, and its successor is held up until history has moved on.
    proxy.cut(true);
    proxy.end_connections();
    scene.cluster.csrs().delete(&gone, &Default::default()).await.unwrap();
    scene.wave(20).await;
    let exactly = kube::api::ListParams::default().at(&version).matching(kube::api::VersionMatch::Exact);
    eventually("compaction", async || scene.cluster.csrs().list(&exactly).await.err()).await;
    let unseen = scene.cluster.file(Csr::bootstrap(&Instance::worker(0).name)).await;
    scene.cluster.kubectl_ok(&format!("certificate approve {unseen}")).await;

    proxy.cut(false);
    approver.says("too old").await;
    scene.settles().await;
    approver.metric_reaches("pending_requests", 2).await;
    approver.metric_reaches("audit_violations_total", 1).await;
}

#[tokio::test]
async fn the_approver_is_killed_mid_burst() {
    let mut scene = Scene::new(&[]).await;
    let names = scene.wave(600).await;
    let first = Replica::spawn(&mut Replica::command(&scene.cluster.admin_kubeconfig, &scene.aws.url, &[]));
    first.says("AutoApproved").await;
    drop(first);
    let csrs = scene.cluster.all_csrs().await;
    let pending = csrs.iter().filter(|csr| State::of(csr) == State::Pending).count();
    assert!((4..names.len()).contains(&pending), "the kill missed the burst: {pending} are pending");

    let _second = scene.approver(&[]).await;
    scene.settles().await;
}

#[tokio::test]
async fn two_replicas_run_without_election() {
    let mut scene = Scene::new(&[]).await;
    let (one, two) = tokio::join!(scene.approver(&[]), scene.approver(&[]));
    let names = scene.wave(100).await;
    scene.settles().await;

    let approvals = r#"decisions_total{kind="bootstrap",verdict="approve""#;
    eventually("100 approvals in all", async || {
        let counts = [one.samples(approvals).await, two.samples(approvals).await];
        (counts.into_iter().flatten().sum::<f64>() == 100.0).then_some(())
    })
    .await;
    assert_eq!(one.metric("approved_by_others_total").await + two.metric("approved_by_others_total").await, 0.0);
    scene.cluster.fate(&names[100]).await;
    assert_eq!(scene.cluster.events(&names[100]).await.len(), 1);
}

#[tokio::test]
async fn a_request_is_swapped_for_another_of_its_name_while_its_approval_is_on_the_way() {
    let (scene, node) = (Scene::new(&[]).await, Instance::worker(0));
    scene.aws.put(node.clone());
    let front = Front::to(&scene.cluster).await;
    let approver = scene.approver_at(&front.kubeconfig, &["--log-level=debug"]).await;
    front.delay("PATCH", "/approval");
    scene.cluster.file(node.bootstrap().named("swapped")).await;
    front.has_delayed().await;

    // The verdict is sent, so only the conditions of its write can save it.
    scene.cluster.csrs().delete("swapped", &Default::default()).await.unwrap();
    scene.cluster.file(Csr::bootstrap(&node.name).named("swapped")).await;
    front.recover();

    approver.says("changed while it was being judged").await;
    assert_eq!(scene.cluster.fate("swapped").await.0, "Pending RequesterNotProven");
}

#[tokio::test]
async fn an_instance_leaves_its_group_after_being_cached() {
    let (scene, node) = (Scene::new(&[]).await, Instance::worker(0));
    scene.aws.put(node.clone());
    let approver = scene.approver(&[]).await;
    approver.logged(&scene.cluster.file(node.serving()).await, "AutoApproved").await;

    // Requests keep coming, so a cache that renewed an entry on use would approve for ever.
    scene.aws.put(Instance { group: None, ..node.clone() });
    let left = std::time::Instant::now();
    eventually("the cache to expire", async || {
        let (age, name) = (left.elapsed(), scene.cluster.file(node.serving()).await);
        let line = eventually("a verdict", async || approver.lines_about(&name).pop()).await;
        assert!(
            line["reason"] == "InstanceNotAllowed" || (line["reason"] == "AutoApproved" && age.as_secs() < 15),
            "{line}"
        );
        (line["verdict"] == "hold").then_some(())
    })
    .await;
    assert!(approver.metric(r#"cache_lookups_total{result="hit"}"#).await > 0.0);
}

#[tokio::test]
async fn a_panic_in_a_verifier_ends_the_controller_with_an_error() {
    let scene = Scene::new(&[]).await;
    let name = scene.cluster.file(Csr::bootstrap("n")).await;
    let approver = approver_core::Approver::new(approver_core::testing::verifier_fn(|_| panic!("on purpose")));

    let controller = approver_core::Controller::new(scene.cluster.admin.clone(), approver);
    let died = tokio::spawn(controller.run(std::future::pending())).await.unwrap();

    assert!(died.unwrap_err().to_string().contains("on purpose"));
    scene.assert_pending(&[name]).await;
}
