//! Cluster API as the source, in a management cluster of its own.

use std::time::{Duration, Instant};

use approver_core::csr::State;
use approver_core::testing::Csr;
use futures::{StreamExt, stream};
use lab::Cluster;
use lab::machines::{Machine, Management, NAMESPACE, Provider};
use serde_json::json;

use crate::Bench;
use crate::contender::{Approvals, Contender, Run};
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
        self.cluster.file_all((0..MACHINES).map(machine).map(|it| it.bootstrap_as(&it.node))).await;

        let mut runs = [Contender::Floor, Contender::Machines].map(|contender| (contender, Vec::new()));
        for _ in 0..self.rounds {
            for (contender, runs) in &mut runs {
                self.cluster.rewind("machines").await;
                let run = contender.clear(&self.cluster, &self.aws, MACHINES as usize, State::Approved).await;
                eprintln!("{contender}: first at {:.2} s, last at {:.2} s", run.approvals[0], run.seconds());
                runs.push(run);
            }
        }
        let [floor_mib, mib] = runs.each_ref().map(|(_, runs)| runs.iter().map(|it| it.peak_mib).fold(0.0, f64::max));
        let [floor, ours] = runs.map(|(_, runs)| median(runs, Run::seconds));
        let work = format!("{MACHINES} CSRs, {MACHINES} Machines");
        self.report.add(&format!("{work}: time, s"), ours.seconds(), [None, Some(floor.seconds())], None);
        self.report.add(
            &format!("{work}: first approval, s"),
            ours.approvals[0],
            [None, Some(floor.approvals[0])],
            None,
        );
        self.report.add(
            &format!("{work}: time over the floor's"),
            ours.seconds() / floor.seconds(),
            [None, Some(1.0)],
            1.15,
        );
        self.report.add(&format!("{work}: peak MiB"), mib, [None, Some(floor_mib)], 80.0);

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
