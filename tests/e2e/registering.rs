//! Honest nodes register, whatever has become of them, of their Nodes and of the approver.

use approver_core::csr::CLIENT_SIGNER;
use lab::aws::{Fault, Instance};
use lab::{Kubelet, NodeKey, Options, Replica};
use serde_json::json;

use crate::chart::{WORKERS, install, pod_command, render};
use crate::kubelet::request_of;
use crate::setting::{NO_TICKET, Setting};

const NEW: &str = "Successfully registered node";
/// From 1.32 a kubelet does not log why.
const REFUSED: &str = "Unable to register node with API server";

/// Starts a kubelet, which has whatever certificate an earlier one left on that disk.
fn boot(it: &Setting, name: &str, disk: &str, token: &str) -> Kubelet {
    Kubelet::start(name, &it.cluster.kubeconfig(it.cluster.port, token), &it.cluster.scratch.path(disk))
}

/// Starts an instance's kubelet, and waits until it says how it has registered.
async fn comes_up(it: &Setting, node: &Instance, how: &str) -> Kubelet {
    let kubelet = boot(it, &node.name, &node.id, &it.cluster.bootstrap_token(Some(&node.id)).await);
    kubelet.says(how).await;
    kubelet
}

#[tokio::test]
async fn a_real_kubelet_registers_at_its_join_after_restarts_after_a_stop_and_as_a_successor() {
    let Some(it) = Setting::with_policies(Options::default(), &[]).await.filter(|_| Kubelet::can_run()) else { return };
    let (cluster, approver, node) = (&it.cluster, it.approver().await, it.launch(0));
    let stranger = NodeKey::of_cluster(cluster, "stranger");
    it.is_kept_out(&stranger).await;
    // An older kubelet also tries before it has its certificate.
    let log = comes_up(&it, &node, NEW).await.stderr();
    let refusals =
        Vec::from_iter(log.lines().filter(|line| line.contains(REFUSED) && !line.contains("system:anonymous")));
    assert_eq!(refusals, [""; 0]);

    // An older kubelet would never get past a refusal.
    cluster.ticket_is(&node.name, cluster.minor().await < 32).await;
    comes_up(&it, &node, "Node was previously registered").await;
    it.delete_node(&node.name).await;
    comes_up(&it, &node, NEW).await;

    // The approver that is running when it returns has never seen it.
    drop(approver);
    for lifecycle in ["InService", "Warmed:Stopped"] {
        it.aws.put(Instance { state: "stopped", lifecycle, ..node.clone() });
        it.delete_node(&node.name).await;
        let approver = it.approver().await;
        cluster.ticket_is(&node.name, true).await;
        drop(approver);
        it.aws.put(node.clone());
        comes_up(&it, &node, NEW).await;
        let _approver = it.approver().await;
        cluster.ticket_is(&node.name, cluster.minor().await < 32).await;
    }

    let successor = it.replace(&node);
    let _approver = it.approver().await;
    it.delete_node(&node.name).await;
    comes_up(&it, &successor, NEW).await;
}

#[tokio::test]
async fn a_real_kubelet_registers_from_a_warm_pool_on_a_persons_word_and_when_it_is_ignored() {
    let values = ["config.ignoreNodes[0]=edge-*"];
    let Some(it) = Setting::with_policies(Options::default(), &values).await.filter(|_| Kubelet::can_run()) else {
        return;
    };
    let cluster = &it.cluster;
    let let_in = async |name: &str| {
        let token = cluster.bootstrap_token(None).await;
        let kubelet = boot(&it, name, name, &token);
        it.approve_by_hand(&request_of(cluster, CLIENT_SIGNER, &format!("system:bootstrap:{}", &token[..6])).await)
            .await;
        kubelet
    };

    // With no approver running, only the ignored one gets in.
    it.is_kept_out(&NodeKey::of_cluster(cluster, "edge")).await;
    let (ignored, vouched_for) = tokio::join!(let_in("edge-1"), let_in("rack-1"));
    ignored.says(NEW).await;
    vouched_for.says(REFUSED).await;
    let approver = it.approver().await;
    vouched_for.says(NEW).await;
    drop((ignored, vouched_for));

    let warm = Instance { lifecycle: "Warmed:Running", ..Instance::worker(0).successor() };
    it.aws.put(warm.clone());
    let put_in_service = async {
        approver.says("Warmed:Running").await;
        it.aws.put(Instance { lifecycle: "InService", ..warm.clone() });
    };
    tokio::join!(comes_up(&it, &warm, NEW), put_in_service);
}

#[tokio::test]
async fn an_old_kubelet_and_the_approvers_own_node_keep_their_tickets_and_an_iam_node_needs_none() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, approver, [old, own, other]) = (&it.cluster, it.approver().await, [0, 1, 2].map(|n| it.launch(n)));
    let mut keys = Vec::new();
    for node in [&old, &own, &other] {
        keys.push(it.join_and_register(node.bootstrap()).await);
        cluster.ticket_is(&node.name, false).await;
    }
    cluster.patch_node(&old.name, json!({"nodeInfo": {"kubeletVersion": "v1.31.9-eks-1"}})).await;
    cluster.ticket_is(&old.name, true).await;
    drop(approver);

    let spec = json!({"spec": {"nodeName": own.name, "serviceAccountName": "lab-kube-approver"}});
    cluster.kubectl_ok(&format!("run own --image none --overrides {spec}")).await;
    let token =
        cluster.kubectl_ok("create token lab-kube-approver --bound-object-kind Pod --bound-object-name own").await;
    cluster.kubectl_ok("delete lease lab-kube-approver").await;
    let mut pod = pod_command(cluster, &it.aws.url, "approver").await;
    let approver = Replica::spawn(pod.env("KUBECONFIG", cluster.kubeconfig(cluster.port, token.trim()))).ready().await;
    cluster.ticket_is(&own.name, true).await;
    drop(approver);

    // Nothing can give a ticket now.
    cluster.kubectl_ok("delete nodes --all").await;
    it.registers(&keys[0]).await;
    it.registers(&keys[1]).await;
    keys[2].register(cluster).await.expect(1, &format!("run `kube-approver adopt {}`", other.name));

    let as_a_node = format!("--as system:node:{} --as-group system:nodes", other.name);
    let create = format!("create --dry-run=server --validate=false -f {}", keys[2].node_file(cluster, "v1.34.3"));
    cluster.kubectl(&format!("{create} {as_a_node}")).await.expect(1, NO_TICKET);
    cluster.kubectl_ok(&format!("{create} {as_a_node} --as-group system:bootstrappers")).await;
    let mut as_a_role: serde_json::Value = std::fs::read_to_string(&cluster.admin_kubeconfig).unwrap().parse().unwrap();
    as_a_role["users"][0]["user"]["as"] = json!(format!("system:node:{}", other.name));
    as_a_role["users"][0]["user"]["as-groups"] = json!(["system:nodes"]);
    as_a_role["users"][0]["user"]["as-user-extra"] =
        json!({"arn": ["arn:aws:sts::123456789012:assumed-role/nodes/i-1"]});
    cluster.kubectl_ok(&format!("{create} --kubeconfig {}", cluster.scratch.write("iam", as_a_role.to_string()))).await;

    it.command(&format!("adopt {}", other.name)).await.expect(0, "adopted");
    it.registers(&keys[2]).await;
}

#[tokio::test]
async fn nodes_register_after_an_upgrade_a_roll_back_a_replace_a_kill_an_outage_and_an_uninstall() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, approver, stranger) =
        (&it.cluster, it.approver().await, NodeKey::of_cluster(&it.cluster, "stranger"));
    let mut waiting = Vec::new();
    for node in [0, 1, 2, 3].map(|n| it.launch(n)) {
        waiting.push(cluster.ask_to_join(node.bootstrap()).await.collect(cluster).await);
    }
    let only_the_next_registers = async |n: usize| {
        it.registers(&waiting[n]).await;
        it.is_kept_out(&stranger).await;
    };

    // Helm leaves the tickets as they are, so no approver need be running.
    drop(approver);
    install(cluster, &[WORKERS, "commonLabels.team=a"]).await;
    only_the_next_registers(0).await;
    it.helm("rollback").await;
    only_the_next_registers(1).await;

    let rendered = cluster.scratch.write("rendered.yaml", render(&[WORKERS]).await.stdout);
    cluster.kubectl_ok(&format!("--namespace= replace -f {rendered}")).await;
    assert_eq!(cluster.tickets().await, [""; 0]);
    let leader = it.approver().await;
    only_the_next_registers(2).await;

    it.aws.set_fault(Some(Fault::ServerError));
    let standby = it.replica().await;
    cluster.ticket_is(&waiting[0].node, false).await;
    drop(leader);
    it.delete_node(&waiting[0].node).await;
    standby.metric_reaches("tickets_failing", 1).await;
    only_the_next_registers(3).await;
    it.aws.set_fault(None);
    only_the_next_registers(0).await;

    it.helm("uninstall").await;
    it.registers(&stranger).await;
    let kinds = "validatingadmissionpolicies,validatingadmissionpolicybindings,roles,rolebindings";
    assert_eq!(cluster.kubectl_ok(&format!("get {kinds} -o name -l app.kubernetes.io/instance=lab")).await, "");
}
