//! Twenty accounts, of which one hangs.

use std::time::Duration;

use lab::Replica;
use lab::aws::{Aws, Fault, Instance};
use tokio::time::sleep;

use crate::arrivals::UNLISTED;
use crate::contender::Contender;
use crate::report::{ALONE, percentile};
use crate::{AWS_LATENCY, Bench};

const PENDING: u32 = 1500;

impl Bench<'_> {
    /// The recorded scale-up, spread over the healthy accounts. Every request has a token for one instance, which does not
    /// say its account, so each look at a bootstrap asks all twenty.
    pub(crate) async fn accounts(&mut self) {
        let (_signer, (others, config)) = (self.signer(), self.aws.with_other_accounts(19));
        others.iter().for_each(|account| account.cloud().latency = AWS_LATENCY);
        let config = self.cluster.scratch.write("config.yaml", config.to_string());
        let flags = ["--config", &config, "--verify-nodes=false"];
        let approver = Replica::spawn(&mut Replica::command(&self.cluster.admin_kubeconfig, &self.aws.url, &flags));
        let (approver, (stuck, healthy)) = (approver.ready().await, others.split_first().unwrap());
        let healthy = Vec::from_iter(healthy.iter().chain([&self.aws]));

        let (home, node) = (healthy[0], Instance::worker(2 * UNLISTED));
        home.put(node.clone());
        let key = self.cluster.join(node.bootstrap()).await;
        // Until what it cached has expired.
        sleep(Duration::from_secs(11)).await;
        let all = || others.iter().chain([&self.aws]).map(Aws::calls).sum::<usize>();
        let (own, total) = (home.calls(), all());
        key.renew().await.collect(&self.cluster).await;
        let (own, total) = (home.calls() - own, all() - total);
        assert!(own > 0);
        self.report.add("20 accounts, a recorded node renews: calls in the others", (total - own) as f64, ALONE, 0.0);

        let mut results = Vec::new();
        for (first, pending) in [(UNLISTED, 0), (UNLISTED + 1000, PENDING)] {
            if pending > 0 {
                eprintln!("One account hangs, with {pending} joins pending...");
                stuck.set_fault(Some(Fault::Hang));
                self.cluster.file_all((0..pending).map(|n| Instance::worker(3 * UNLISTED + n).bootstrap())).await;
                approver.metric_reaches("waiting_nodes", pending).await;
            }
            eprintln!("20 accounts: 20 nodes a second for 30 s...");
            let (client, serving) = self.scale_up_in(&healthy, Contender::Recording, first).await;
            results.push([client, serving.unwrap()].map(|times| percentile(times, 0.99)));
        }
        for (state, [client, serving]) in ["all well", "one hangs with 1500 pending"].into_iter().zip(results) {
            for (which, seconds) in [("client", client), ("serving", serving)] {
                let what = format!("20 accounts, {state}: listing to {which} approval, p99, s");
                self.report.add(&what, seconds, ALONE, 2.0);
            }
        }
        others.iter().for_each(|account| assert_eq!(account.cloud().abuses, [""; 0]));
    }
}
