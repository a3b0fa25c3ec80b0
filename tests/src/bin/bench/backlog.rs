//! Clusters that are full of CSRs before the approver starts.

use std::time::Duration;

use approver_core::csr::State;
use approver_core::testing::Csr;
use futures::{StreamExt, stream};
use lab::aws::Instance;
use lab::{Cluster, eventually};
use serde_json::{Map, Value, json};

use crate::Bench;
use crate::contender::approve_blindly;
use crate::contender::{Contender, Run};
use crate::race::Targets;
use crate::report::ALONE;

/// The built-in approver takes no serving requests.
const SERVING: &[Contender] = &[Contender::Ours, Contender::Floor];

/// Each contender's median run.
pub(crate) type Curves = Vec<(Contender, Run)>;

impl Bench<'_> {
    pub(crate) async fn light(&mut self, size: u32, nodes: u32, ratio: f64, calls: f64, mib: f64) -> Curves {
        self.add_nodes(nodes, 20).await;
        let csrs = (0..size).map(|n| Instance::worker(n).bootstrap()).collect();
        let targets =
            Targets { over_the_floor: Some(ratio), first_approval: Some(1.0), calls: Some(calls), mib: Some(mib) };
        self.backlog(&format!("{size} CSRs, {nodes} Nodes"), csrs, &Contender::ALL, &targets).await
    }

    /// 4 interfaces of 15 addresses, 20 tags, 60 SANs, and Nodes of 13 KB.
    pub(crate) async fn real_weight(&mut self) {
        self.add_nodes(1000, 108).await;
        let csrs = self.serving_for_pods(1000, 4, 15);
        let targets = Targets { over_the_floor: Some(1.15), ..Targets::default() };
        self.backlog("1000 CSRs and Nodes of real weight", csrs, SERVING, &targets).await;
    }

    pub(crate) async fn addresses(&mut self) {
        let csrs = self.serving_for_pods(3000, 15, 50);
        let targets = Targets { over_the_floor: Some(1.4), mib: Some(128.0), ..Targets::default() };
        self.backlog("3000 CSRs for 750 addresses each", csrs, SERVING, &targets).await;
    }

    fn serving_for_pods(&self, size: u32, interfaces: u32, each: u32) -> Vec<Csr> {
        let tags =
            Vec::from_iter((0..17).map(|n| (format!("example.com/tag-{n}"), format!("a value like number {n}"))));
        let request = |n: u32| {
            let (node, addresses) = Instance::with_pods(n, interfaces, each);
            let csr = Csr::serving(&node.name, addresses);
            self.aws.put(Instance { tags: tags.clone(), ..node });
            csr
        };
        (0..size).map(request).collect()
    }

    async fn add_nodes(&self, count: u32, images: u32) {
        let image = |n: u32| json!({"names": [format!("registry.example/app-{n}@sha256:{n:064}")], "sizeBytes": n});
        let mut status = Cluster::readiness(true);
        status["images"] = (0..images).map(image).collect();
        let add = async |n| self.cluster.add_node(&Instance::worker(100_000 + n).name, status.clone()).await;
        stream::iter(0..count).for_each_concurrent(16, add).await;
    }

    async fn backlog(&mut self, work: &str, csrs: Vec<Csr>, contenders: &[Contender], targets: &Targets) -> Curves {
        eprintln!("Filing {work}...");
        let size = self.cluster.file_all(csrs).await.len();
        let race = self.race(&[contenders, &[Contender::Recording]].concat(), size, State::Approved).await;
        self.report_race(work, &race, targets);
        let (ratios, peaks) =
            (race.ratios(Contender::Recording, Contender::Floor), race.each(Contender::Recording, |run| run.peak_mib));
        self.report.add_rounds(&format!("{work}, by default: time over the floor's"), &ratios, ALONE, None);
        self.report.add_rounds(&format!("{work}, by default: peak MiB"), &peaks, ALONE, None);
        race.into_medians().into_iter().filter(|(it, _)| contenders.contains(it)).collect()
    }

    /// Half of the pending ones are large in their request, and half in labels and in annotations of our
    /// own, which must be kept. The peak is read once an honest CSR that is listed last is approved.
    pub(crate) async fn oversized(&mut self) {
        eprintln!("Filing 600 pending CSRs of 1.4 MB, and 100 denied ones...");
        let label = |n: u32| (format!("{0}.{0}.{0}.example/{n:063}", "x".repeat(60)), Value::from("x".repeat(63)));
        let labels = json!({"labels": Map::from_iter((0..1800).map(label))});
        let file = async |n: u32| {
            let csr = Csr::bootstrap(&Instance::worker(n).name).named(&format!("csr-{n}"));
            if n < 300 {
                let padded = [csr.clone().build().spec.request.0, vec![b'\n'; 1_400_000]].concat();
                return self.cluster.file_with(csr.request(padded), json!({})).await;
            }
            self.cluster.file_with(csr.annotation("kube-approver.io/x", &"x".repeat(250_000)), labels.clone()).await;
            if n >= 600 {
                self.cluster.kubectl_ok(&format!("certificate deny csr-{n}")).await;
            }
        };
        stream::iter(0..700).for_each_concurrent(2, file).await;
        let honest = self.cluster.file(Instance::worker(999).bootstrap().named("last")).await;

        let mut peaks = Vec::new();
        for contender in Contender::ALL {
            self.cluster.rewind("oversized").await;
            let process = (contender.prepare(&self.cluster, &self.aws).await)();
            eventually("the approval", async || (self.cluster.state(&honest).await == State::Approved).then_some(()))
                .await;
            tokio::time::sleep(Duration::from_secs(3)).await;
            peaks.push(process.peak_mib());
        }
        self.report.add(
            "Start-up with 600 pending CSRs of 1.4 MB: peak MiB",
            peaks[0],
            [Some(peaks[1]), Some(peaks[2])],
            96.0,
        );
    }

    /// Honest nodes come both while the pile is first being judged, and while it is being retried.
    pub(crate) async fn held(&mut self) {
        eprintln!("Filing 3000 CSRs that will be held...");
        self.cluster.file_all((0..3000).map(|n| Csr::bootstrap(&Instance::worker(n).name))).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let approver = self.approver(&[]).await;
        let mut slowest = 0.0_f64;
        for worker in 5000..5030 {
            slowest = slowest.max(self.join(worker).await);
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        assert_eq!(
            approver.metric(r#"decisions_total{kind="bootstrap",verdict="hold",reason="RequesterNotProven""#).await,
            3000.0
        );
        self.report.add("Behind 3000 held CSRs: slowest of 30, s", slowest, ALONE, 2.0);
        self.report.add("Behind 3000 held CSRs: peak MiB", approver.peak_mib(), ALONE, 64.0);
    }

    pub(crate) async fn finished(&mut self) {
        let peak = async |worker| {
            let approver = self.approver(&[]).await;
            self.join(worker).await;
            approver.peak_mib()
        };
        let empty = peak(0).await;
        eprintln!("Filing and approving 50000 CSRs...");
        let finish = async |n| {
            let csr = self.cluster.try_file(Instance::worker(n).bootstrap()).await.unwrap();
            approve_blindly(&self.cluster.admin, &csr).await.unwrap();
        };
        stream::iter(0..50_000).for_each_concurrent(16, finish).await;
        let full = peak(1).await;
        self.report.add(
            &format!("50000 finished CSRs: peak MiB over an empty cluster's {empty:.0}"),
            full - empty,
            ALONE,
            10.0,
        );
    }
}
