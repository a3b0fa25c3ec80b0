//! Cluster API as the source, in a management cluster of its own.

use std::time::{Duration, Instant};

use approver_core::csr::State;
use approver_core::testing::Csr;
use futures::{StreamExt, stream};
use lab::Cluster;
use lab::machines::{Machine, Management, NAMESPACE, Provider};
use serde_json::json;

use crate::Bench;
use crate::contender::{Approvals, Contender};
use crate::race::Targets;
use crate::report::{ALONE, median, percentile};

const MACHINES: u32 = 10_000;
const HELD: u32 = 50;

impl Bench<'_> {
    pub(crate) async fn machines(&mut self) {
        eprintln!("Making {MACHINES} Machines, and filing their bootstraps...");
        let home = Cluster::without_signer().await;
        let (management, machine) = (Management::with(&home, &[]).await, |n| Machine::new(Provider::Aws, n));
        stream::iter(0..MACHINES).for_each_concurrent(16, async |n| management.put(&machine(n)).await).await;
        let section = json!({
            "namespace": NAMESPACE,
            "cluster": "prod",
            "kubeconfig": home.admin_kubeconfig,
            "allow": [{"machineDeployment": "md-0"}],
        });
        self.cluster
            .scratch
            .write(Contender::MACHINES_CONFIG, json!({"cloud": "cluster-api", "clusterApi": section}).to_string());
        let csrs = Vec::from_iter((0..MACHINES).map(machine).map(|it| it.bootstrap_as(&it.node)));
        self.arrive_when_ready(&csrs).await;
        self.cluster.rewind("empty").await;
        self.cluster.file_all(csrs).await;

        let race = self.race(&[Contender::Machines, Contender::Floor], MACHINES as usize, State::Approved).await;
        let targets = Targets { mib: Some(80.0), ..Targets::default() };
        self.report_race(&format!("{MACHINES} CSRs before the start, {MACHINES} Machines"), &race, &targets);

        eprintln!("Holding {HELD} serving requests, until each Machine lists the address...");
        let approver = (Contender::Machines.prepare(&self.cluster, &self.aws).await)();
        let unlisted = |n: u32| format!("10.201.0.{n}");
        self.cluster.file_all((0..HELD).map(|n| Csr::serving(&machine(n).node, [unlisted(n)]))).await;
        let are_held = async || (approver.stderr().matches("SanNotListed").count() == HELD as usize).then_some(());
        lab::eventually("the holds", are_held).await;
        let (mut approvals, mut times) = (Approvals::watch(&self.cluster).await, Vec::new());
        for n in 0..HELD {
            tokio::time::sleep(Duration::from_millis(130)).await;
            let (changed, start) = (Machine { addresses: vec![unlisted(n)], ..machine(n) }, Instant::now());
            management.apply(&changed.objects("v1beta2")[0]).await;
            times.push(1000.0 * (approvals.next().await.1 - start).as_secs_f64());
        }
        let what = format!("{MACHINES} Machines: from one listing an address to its approval, slowest of {HELD}, ms");
        self.report.add(&what, percentile(times, 1.0), ALONE, 100.0);
    }

    /// From the first filing to the last approval, for a contender that has read all that there was.
    async fn arrive_when_ready(&mut self, csrs: &[Csr]) {
        let (mut starts, mut ratios, mut times) = (Vec::new(), Vec::new(), [Vec::new(), Vec::new()]);
        for round in 0..self.rounds {
            for at in [round % 2, 1 - round % 2] {
                self.cluster.rewind("empty").await;
                let contender = [Contender::Machines, Contender::Floor][at];
                let (start, process) = (Instant::now(), (contender.prepare(&self.cluster, &self.aws).await)());
                if contender == Contender::Machines {
                    tokio::join!(process.says("watching machines"), process.says("watching kubeadmconfigs"));
                    starts.push(start.elapsed().as_secs_f64());
                }
                tokio::time::sleep(Duration::from_secs(3)).await;
                let (mut approvals, csrs, start) =
                    (Approvals::watch(&self.cluster).await, csrs.to_vec(), Instant::now());
                let approved = async {
                    for _ in 0..MACHINES {
                        approvals.next().await;
                    }
                };
                tokio::join!(self.cluster.file_all(csrs), approved);
                times[at].push(start.elapsed().as_secs_f64());
            }
            ratios.push(times[0][round] / times[1][round]);
        }
        let (work, floor) =
            (format!("{MACHINES} CSRs once it is ready, {MACHINES} Machines"), median(times[1].clone(), |it| *it));
        self.report.add_rounds(&format!("{MACHINES} Machines: start-up, s"), &starts, ALONE, None);
        self.report.add_rounds(&format!("{work}: time, s"), &times[0], [None, Some(floor)], None);
        self.report.add_rounds(&format!("{work}: time over the floor's"), &ratios, ALONE, Some(1.15));
    }
}
