//! What the records cost.

use std::time::Duration;

use approver_core::csr::State;
use approver_core::identity::{Fingerprint, NodeIdentity};
use futures::{StreamExt, stream};
use kube::Api;
use lab::aws::Instance;
use lab::{Process, Replica, repository};

use crate::Bench;
use crate::arrivals::UNLISTED;
use crate::contender::{Contender, Run};
use crate::report::ALONE;

impl Bench<'_> {
    pub(crate) async fn recorded_backlog(&mut self) {
        const SIZE: u32 = 3000;
        self.cluster.file_all((0..SIZE).map(|n| Instance::worker(n).bootstrap())).await;
        let (with, without) = (Contender::Recording, Contender::Ours);
        for (until, how, target) in [(State::Approved, "approved", None), (State::Issued, "issued", Some(1.3))] {
            let race = self.race(&[with, without], SIZE as usize, until).await;
            let mut add = |what: &str, rounds: Vec<f64>, target: Option<f64>| {
                self.report.add_rounds(&format!("{SIZE} CSRs {how}: {what}"), &rounds, ALONE, target);
            };
            for (contender, records) in [(with, "with records"), (without, "without")] {
                add(&format!("time {records}, s"), race.each(contender, Run::seconds), None);
                add(&format!("CPU time {records}, s"), race.each(contender, |run| run.cpu_seconds), None);
            }
            add("time with records over the time without", race.ratios(with, without), target);
            if until == State::Issued {
                add(
                    "from the last issue until all are on record, s",
                    race.each(with, |it| it.recorded.unwrap()),
                    Some(10.0),
                );
            }
        }
    }

    pub(crate) fn signer(&self) -> Process {
        Process::spawn(&mut self.cluster.controller_manager("csrsigning"))
    }

    /// Each has two client and two serving certificates, as after a first renewal.
    pub(crate) async fn records(&mut self) {
        let peak = async |worker: u32| {
            let approver = Replica::start(&self.cluster, &self.aws.url, &["--verify-nodes=false"]).await;
            self.join(worker).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            approver.peak_mib()
        };
        let empty = peak(0).await;
        eprintln!("Storing 10000 records...");
        let sample = std::fs::read_to_string(repository("examples/node-identity.yaml")).unwrap();
        let sample: NodeIdentity = serde_saphyr::from_str(&sample).unwrap();
        let store = async |n: u32| {
            let (node, mut spec) = (Instance::worker(UNLISTED + n), sample.spec.clone());
            (spec.node, spec.awaited, spec.retired, spec.revoked) = (node.name, Vec::new(), None, None);
            spec.certificates.extend_from_within(..);
            spec.certificates.iter_mut().for_each(|it| it.sha256 = Fingerprint::of(&fastrand::u64(..).to_le_bytes()));
            let records = Api::<NodeIdentity>::all(self.cluster.admin.clone());
            records.create(&Default::default(), &NodeIdentity::new(&node.id, spec)).await.unwrap();
        };
        stream::iter(0..10_000).for_each_concurrent(16, store).await;
        let what = format!("Recording, 10000 records: peak MiB over an empty cluster's {empty:.0}");
        let more = peak(1).await - empty;
        self.report.add(&what, more, ALONE, 20.0);
    }
}
