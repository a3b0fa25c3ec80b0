//! What the revocation list costs the API server, which looks through it at every write by a node.

use std::time::{Duration, Instant};

use approver_core::NodeName;
use approver_core::identity::{Note, Revocation, RevocationList};
use futures::{StreamExt, stream};
use lab::aws::Instance;
use lab::{Process, binary, eventually};
use serde_json::json;

use crate::Bench;
use crate::report::{ALONE, median};

const WRITES: u32 = 3000;
const WRITERS: u32 = 8;

impl Bench<'_> {
    pub(crate) async fn revoked(&mut self) {
        let list = RevocationList::of(&self.cluster.admin);
        let name = |n: u32| Instance::worker(WRITERS + n).name.parse::<NodeName>().unwrap();
        let mut costs = [Vec::new(), Vec::new(), Vec::new()];
        for _ in 0..self.rounds {
            for (names, costs) in [0, 1, 500].into_iter().zip(&mut costs) {
                list.add(&Vec::from_iter((0..names).map(|n| Revocation::new(name(n), Note::default())))).await.unwrap();
                let last = name(names.saturating_sub(1));
                eventually("the list", async || {
                    (list.refuses(&last, None).await.unwrap() == (names > 0)).then_some(())
                })
                .await;
                // The API server compiles the policy, and warms up.
                self.cost_of_a_write(WRITES / 3).await;
                tokio::time::sleep(Duration::from_secs(1)).await;
                costs.push(self.cost_of_a_write(WRITES).await);
                eprintln!("{names} names: {:.2} ms a write", costs.last().unwrap());
            }
            self.cluster.kubectl_ok(&format!("delete validatingadmissionpolicy {}", RevocationList::POLICY)).await;
        }
        let [none, one, many] = costs.map(|costs| median(costs, |cost| *cost));
        for (listed, cost) in [("no name", none), ("1 name", one), ("500 names", many)] {
            self.report.add(
                &format!("Revoking, {listed}: the API server's CPU for a node's write, ms"),
                cost,
                ALONE,
                None,
            );
        }
        self.report.add("Revoking, 500 names: that cost over the cost with 1", many / one, ALONE, 1.3);

        let mut slowest: f64 = 0.0;
        for n in 500..510 {
            self.cluster.add_node(name(n).as_str(), json!({})).await;
            let (mut revoke, start) = (binary(&self.aws.url), Instant::now());
            revoke.args(["revoke", name(n).as_str(), "--kubeconfig", &self.cluster.admin_kubeconfig]);
            Process::run(&mut revoke).await.expect(0, "refuses every write");
            slowest = slowest.max(start.elapsed().as_secs_f64());
        }
        self.report.add("Revoking: `revoke` from its start to its exit, slowest of 10, s", slowest, ALONE, 5.0);
    }

    /// Nodes that are not revoked renew their Leases, which is the write that they make most.
    async fn cost_of_a_write(&self, writes: u32) -> f64 {
        let renew = async |n: u32| {
            let node = Instance::worker(n % WRITERS).name;
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"name": node},
                "spec": {"holderIdentity": node, "renewTime": format!("{:.6}", jiff::Timestamp::now())},
            });
            let path =
                format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}?fieldManager=bench");
            let request = http::Request::patch(path)
                .header("Content-Type", "application/apply-patch+yaml")
                .header("Impersonate-User", format!("system:node:{node}"))
                .header("Impersonate-Group", "system:nodes");
            self.cluster.admin.request_text(request.body(lease.to_string().into_bytes()).unwrap()).await.unwrap();
        };
        let before = self.cluster.apiserver().cpu_seconds();
        stream::iter(0..writes).map(renew).buffered(WRITERS as usize).count().await;
        1000.0 * (self.cluster.apiserver().cpu_seconds() - before) / f64::from(writes)
    }
}
