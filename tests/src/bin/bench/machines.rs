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
use crate::report::{ALONE, percentile};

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
        self.cluster.file_all((0..MACHINES).map(machine).map(|it| it.bootstrap_as(&it.node))).await;

        let race = self.race(&[Contender::Machines, Contender::Floor], MACHINES as usize, State::Approved).await;
        let targets = Targets { over_the_floor: Some(1.15), mib: Some(80.0), ..Targets::default() };
        self.report_race(&format!("{MACHINES} CSRs, {MACHINES} Machines"), &race, &targets);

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
}
