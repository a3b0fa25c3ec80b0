//! What happens to a gated cluster over the years.

use std::time::Duration;

use approver_core::csr::State;
use lab::machines::Provider::Aws;

use super::*;
use crate::gate::is_refused;

/// A gated cluster with one worker, and a thief's request that the built-in approver would issue.
struct Gated {
    home: Home,
    workload: Workload,
    machines: [Machine; 2],
    key: NodeKey,
    theft: String,
    built_in: Process,
}

impl Gated {
    async fn start() -> Option<(Self, Replica)> {
        let (home, workload) = tokio::join!(Home::start(&[]), Workload::start());
        can_be_gated(&home).await.then_some(())?;
        let machines = [Machine::new(Aws, 9).first(), Machine::new(Aws, 0)];
        workload.init(&machines[0]).await;
        home.add(PROD, Some("enforce"), &workload, &machines.each_ref()).await;
        let fleet = home.replica().await;
        workload.until_gated().await;
        workload.0.is_kept_out(&NodeKey::of_cluster(&workload, "stranger")).await;
        let (key, built_in) = (workload.joins(&machines[1]).await, workload.0.built_in().await);
        let theft = workload.file(Csr::bootstrap("made-up")).await;
        is_refused(&workload, &built_in, &theft).await;
        Some((Self { home, workload, machines, key, theft, built_in }, fleet))
    }

    async fn is_shut(&self) {
        assert!(self.workload.is_gated().await);
        assert_eq!(self.workload.state(&self.theft).await, State::Pending);
    }

    /// A new Machine joins and the old one renews, with the gate still shut.
    async fn strands_nobody(&self, home: &Home, n: u32) {
        let machine = Machine::new(Aws, n);
        home.objects.put(&machine).await;
        tokio::join!(self.workload.joins(&machine), self.workload.renews(&self.key));
        self.is_shut().await;
    }

    /// Puts the kubeconfig of a new admin into the Secret.
    async fn rotate(&self, account: &str) {
        self.workload.kubectl_ok(&format!("create serviceaccount {account}")).await;
        let binding = format!(
            "create clusterrolebinding {account} --clusterrole cluster-admin --serviceaccount kube-system:{account}"
        );
        self.workload.kubectl_ok(&binding).await;
        self.home
            .objects
            .put_kubeconfig(PROD, fs::read(self.workload.account_kubeconfig(account).await).unwrap())
            .await;
    }
}

#[tokio::test]
async fn a_rotation_a_kill_a_move_and_a_deletion_strand_no_node_and_open_no_gate() {
    let (gated, next) = tokio::join!(Gated::start(), Home::start(&[]));
    let Some((it, leader)) = gated else { return };
    it.rotate("old").await;
    leader.says("its Secret has changed, and is in use").await;
    leader.metric_reaches("leader", 1).await;
    it.workload.kubectl_ok("delete clusterrolebinding old").await;
    it.rotate("new").await;
    it.strands_nobody(&it.home, 1).await;

    let standby = it.home.replica().await;
    standby.metric_reaches("synced", 1).await;
    drop(leader);
    it.strands_nobody(&it.home, 2).await;

    // As `clusterctl move` does: pause, make anew, delete, and go on.
    let successor = next.replica().await;
    let mut paused = machines::member(PROD, Some("enforce"));
    paused["spec"]["paused"] = json!(true);
    for home in [&it.home, &next] {
        home.objects.apply(&paused).await;
        home.tells(PROD, "Paused", "its gate stays").await;
    }
    next.objects.put_kubeconfig(PROD, fs::read(&it.workload.admin_kubeconfig).unwrap()).await;
    for machine in &it.machines {
        next.objects.put(machine).await;
    }
    successor.metric_reaches("synced", 1).await;
    assert_eq!([standby.metric("leader").await, successor.metric("leader").await], [1.0, 0.0]);
    it.home.cluster.kubectl_ok("-n fleet delete machines,kubeadmconfigs,secrets,clusters --all").await;
    it.home.tells(PROD, "Vanished", "stays shut").await;
    assert!(!standby.metrics().await.contains(PROD));
    next.objects.apply(&machines::member(PROD, Some("enforce"))).await;
    it.strands_nobody(&next, 3).await;

    // One that is being deleted is served to the end, and has no series by which an alert could fire.
    next.cluster
        .kubectl_ok(r#"-n fleet patch cluster prod --type merge -p {"metadata":{"finalizers":["a.b/c"]}}"#)
        .await;
    next.cluster.kubectl_ok("-n fleet delete cluster prod --wait=false").await;
    eventually("its series to go", async || (!successor.metrics().await.contains(PROD)).then_some(())).await;
    it.strands_nobody(&next, 4).await;
    next.cluster.kubectl_ok(r#"-n fleet patch cluster prod --type merge -p {"metadata":{"finalizers":null}}"#).await;
    next.tells(PROD, "Vanished", "stays shut").await;
    it.is_shut().await;

    let mut lift = slim_binary();
    let lifted = Process::run(lift.args(["lift", "--kubeconfig", &it.workload.admin_kubeconfig])).await;
    lifted.expect(0, "after the deletion of 1 held client request");
    assert!(!it.workload.writings().await.contains("Validating"));
}

#[tokio::test]
async fn only_off_and_dry_run_give_a_cluster_back_and_going_back_adopts_its_nodes() {
    let Some((it, fleet)) = Gated::start().await else { return };
    let (home, workload) = (&it.home, &it.workload);
    home.label(PROD, "=Off").await;
    home.tells(PROD, "LabelLost", "changes nothing").await;
    it.strands_nobody(home, 1).await;

    // With no label and no memory, the gate itself says that the cluster is served.
    fleet.terminate().await.expect(0, "");
    home.label(PROD, "-").await;
    let fleet = home.replica().await;
    home.tells(PROD, "LabelLost", "stays in the mode enforce").await;
    it.strands_nobody(home, 2).await;
    home.command("doctor").await.expect(1, "has no label kube-approver.io/mode");
    home.command(&format!("revoke --cluster {PROD} {}", Machine::new(Aws, 2).node)).await.expect(0, "is revoked");

    home.label(PROD, "=off").await;
    home.tells(PROD, "GateLifted", "held client requests (1)").await;
    let (left, late) = (workload.writings().await, Machine::new(Aws, 3));
    assert!(
        left.contains("revoked-nodes")
            && left.contains("nodeidentities")
            && !left.contains("exclusive")
            && !left.contains("tickets"),
        "{left}"
    );
    assert!(workload.csrs().get_opt(&it.theft).await.unwrap().is_none());

    // The built-in approver is back. What it issues is on no record, once the requests are cleaned up.
    home.objects.put(&late).await;
    let (renewed, joined) = (it.key.renew().await.collect(workload).await, workload.joins(&late).await);
    assert!(!fleet.metrics().await.contains(PROD));
    workload.kubectl_ok("delete csr --all").await;
    // A Node's age is in whole seconds.
    tokio::time::sleep(Duration::from_secs(1)).await;
    home.label(PROD, "=enforce").await;
    home.tells(PROD, "NotAdopted", "1 Node could not be adopted").await;
    workload.until_gated().await;
    workload.0.is_kept_out(&NodeKey::of_cluster(workload, "stranger")).await;
    for key in [&renewed, &joined] {
        assert_eq!(workload.fate(&key.renew().await.name).await.0, crate::ISSUED);
    }

    let theft = workload.file(Csr::bootstrap("made-up")).await;
    is_refused(workload, &it.built_in, &theft).await;
    home.label(PROD, "=dry-run").await;
    home.tells(PROD, "DryRun", "nothing is written").await;
    assert!(
        !workload.writings().await.contains("exclusive") && workload.csrs().get_opt(&theft).await.unwrap().is_none()
    );
}
