//! The Nodes as the source.

use std::time::Duration;

use approver_core::csr::State;
use futures::{StreamExt, stream};
use lab::Cluster;
use lab::aws::Instance;
use serde_json::json;

use crate::Bench;
use crate::contender::Contender;
use crate::race::Targets;
use crate::report::ALONE;
use crate::verifying::NODES;

impl Bench<'_> {
    pub(crate) async fn no_cloud(&mut self) {
        let add = async |n: u32| {
            let (node, mut status) = (Instance::worker(n), Cluster::readiness(true));
            status["addresses"] =
                json!([{"type": "InternalIP", "address": node.ip}, {"type": "Hostname", "address": node.name}]);
            self.cluster.add_node(&node.name, status).await;
        };
        for (from, to) in [(0, 0), (0, NODES / 4), (NODES / 4, NODES / 2), (NODES / 2, NODES)] {
            stream::iter(from..to).for_each_concurrent(16, add).await;
            let approver = (Contender::NoCloud.prepare(&self.cluster, &self.aws).await)();
            approver.says("watching nodes").await;
            tokio::time::sleep(Duration::from_secs(6)).await;
            self.report.add(&format!("No cloud, {to} Nodes at rest: peak MiB"), approver.peak_mib(), ALONE, None);
        }

        eprintln!("Filing {NODES} serving requests...");
        self.cluster.file_all((0..NODES).map(|n| Instance::worker(n).serving())).await;
        let race = self.race(&[Contender::NoCloud, Contender::Floor], NODES as usize, State::Approved).await;
        let targets = Targets { over_the_floor: Some(1.15), ..Targets::default() };
        self.report_race(&format!("No cloud, {NODES} CSRs and Nodes"), &race, &targets);
    }
}
