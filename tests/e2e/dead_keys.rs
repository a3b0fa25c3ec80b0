//! What the key of a machine that is gone can no longer do, under the chart's defaults.

use lab::aws::{ACCOUNT, Instance};
use lab::machines::{Machine, Management, Provider};
use lab::{Cluster, NodeKey, Options, Process, eventually, tool};
use serde_json::json;

use crate::chart::{WORKERS, install};
use crate::setting::{NO_TICKET, Setting};

/// Tries to register in each way, with each encoding. Only while the machine lives is any of that taken.
async fn tries_every_way(it: &Setting, key: &NodeKey, is_alive: bool) {
    let (cluster, file) = (&it.cluster, key.node_file(&it.cluster, "v1.31.0"));
    let (code, said) = if is_alive { (0, "server dry run") } else { (1, NO_TICKET) };
    for key in key.encoded_anew(cluster).iter().chain([key]) {
        for verb in ["create", "apply --server-side"] {
            key.kubectl(cluster, &format!("{verb} --dry-run=server --validate=false -f {file}"))
                .await
                .expect(code, said);
        }
    }
    for verb in ["replace", "replace --subresource=status", "apply --server-side --subresource=status"] {
        key.kubectl(cluster, &format!("{verb} --validate=false -f {file}")).await.expect(1, "not found");
    }
}

/// `end` takes the machine away at its source. The key is first tried once that machine's Node has been deleted.
async fn registers_only_until<T>(it: &Setting, key: &NodeKey, end: impl AsyncFnOnce() -> T) -> T {
    it.delete_node(&key.node).await;
    it.trial_gets(key, "created").await;
    tries_every_way(it, key, true).await;
    let kept = end().await;
    it.is_kept_out(key).await;
    tries_every_way(it, key, false).await;
    kept
}

async fn taint_is(cluster: &Cluster, node: &str, is_there: bool) {
    let is_so = async || (cluster.is_tainted(node).await == is_there).then_some(());
    eventually(&format!("it to be {is_there} that {node} is tainted"), is_so).await;
}

/// Where the scheduler puts a new pod that may run only on this Node, or why it puts it nowhere.
async fn place_of_a_pod_for(cluster: &Cluster, node: &str) -> String {
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    // No controller runs that would take this taint off a Node that is Ready.
    let tolerations = [json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists"})];
    let spec = json!({"spec": {"affinity": {"nodeAffinity": affinity}, "tolerations": tolerations}});
    let pod = format!("pod-{:x}", fastrand::u32(..));
    cluster.kubectl_ok(&format!("run {pod} --image none --overrides {spec}")).await;
    let place = format!("get pod {pod} -o jsonpath={{.spec.nodeName}}{{.status.conditions[0].message}}");
    eventually("the scheduler", async || Some(cluster.kubectl_ok(&place).await).filter(|it| !it.is_empty())).await
}

/// `end` ends the machine of a Node that is Ready, and that has another taint as well.
async fn gets_pods_only_until(it: &Setting, key: &NodeKey, end: impl AsyncFnOnce()) {
    let (cluster, node) = (&it.cluster, &key.node);
    let flags = ["--leader-elect=false", "--secure-port=0", "--kubeconfig", &cluster.admin_kubeconfig];
    let _scheduler = Process::spawn(tool("kube-scheduler").args(flags));
    cluster.kubectl_ok("create serviceaccount default").await;
    assert_eq!(&place_of_a_pod_for(cluster, node).await, node);

    end().await;
    taint_is(cluster, node, true).await;
    for way_out in [format!("taint node {node} kube-approver.io/machine-gone-"), format!("delete node {node}")] {
        key.kubectl(cluster, &way_out).await.expect(1, "forbidden");
    }
    let place = place_of_a_pod_for(cluster, node).await;
    assert!(place.contains("untolerated taint"), "{place}");
}

#[tokio::test]
async fn a_terminated_instances_key_registers_no_node_and_its_old_one_gets_no_pod() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, _approver, [deleted, kept]) = (&it.cluster, it.approver().await, [0, 1].map(|n| it.launch(n)));
    let keys = [it.join_and_register(deleted.bootstrap()).await, it.join_and_register(kept.bootstrap()).await];
    let terminate = |node: &Instance| it.aws.put(Instance { state: "terminated", ..node.clone() });
    tokio::join!(
        registers_only_until(&it, &keys[0], async || terminate(&deleted)),
        gets_pods_only_until(&it, &keys[1], async || terminate(&kept)),
    );

    it.replace(&kept);
    taint_is(cluster, &kept.name, false).await;
    let left = cluster.kubectl_ok(&format!("get node {} -o jsonpath={{.spec.taints[*].key}}", kept.name)).await;
    assert_eq!(left, "node.kubernetes.io/not-ready");
}

#[tokio::test]
async fn a_deleted_machines_key_registers_no_node_and_its_old_one_gets_no_pod() {
    let Some(it) = Setting::bare(Options::default()).await.since(32).await else { return };
    let [deleted, kept] = [0, 1].map(|n| Machine::new(Provider::Vsphere, n));
    Management::with(&it.cluster, &[&deleted, &kept]).await;
    let section = "config.clusterApi.namespace=fleet,config.clusterApi.cluster=prod";
    install(&it.cluster, &["config.cloud=cluster-api", section, "config.clusterApi.allow[0].machineDeployment=md-0"])
        .await;
    let _approver = it.approver().await;
    let delete = async |machine: &Machine| {
        it.cluster.kubectl_ok(&format!("-n fleet delete machine {}", machine.name)).await;
    };

    let key = it.join_and_register(deleted.bootstrap_as(&deleted.node)).await;
    registers_only_until(&it, &key, async || delete(&deleted).await).await;
    let key = it.join_and_register(kept.bootstrap_as(&kept.node)).await;
    gets_pods_only_until(&it, &key, async || delete(&kept).await).await;
    it.delete_node(&kept.node).await;
    tries_every_way(&it, &key, false).await;
}

#[tokio::test]
async fn an_unlisted_machines_key_registers_no_node_and_a_mistyped_list_taints_nothing() {
    let Some(it) = Setting::bare(Options::default()).await.since(32).await else { return };
    let deploy = async |names: [&str; 2]| {
        let entry =
            |(n, name)| format!("config.static.machines[{n}].name={name},config.static.machines[{n}].tokenId=token{n}");
        install(&it.cluster, &["config.cloud=static", &Vec::from_iter((0..).zip(names).map(entry)).join(",")]).await;
        it.approver().await
    };
    let bootstrap = |name, user| approver_core::testing::Csr::bootstrap(name).by(user, ["system:bootstrappers"]);
    let labelled = "get nodes -o name -l kube-approver.node-restriction.kubernetes.io/machine";
    let are_labelled = async |nodes: &str| {
        eventually("the labels", async || (it.cluster.kubectl_ok(labelled).await.trim() == nodes).then_some(())).await
    };

    let approver = deploy(["a", "b"]).await;
    let key = it.join_and_register(bootstrap("a", "system:bootstrap:token0")).await;
    it.join_and_register(bootstrap("b", "system:bootstrap:token1")).await;
    are_labelled("node/a\nnode/b").await;
    let _approver = registers_only_until(&it, &key, async || {
        drop(approver);
        deploy(["c", "bb"]).await
    })
    .await;
    are_labelled("").await;
    assert!(!it.cluster.is_tainted("b").await);
}

/// Each time, one instance is seen to end. Its taint shows that the approver has looked.
#[tokio::test]
async fn a_wrong_region_a_mistyped_group_and_an_empty_answer_taint_nothing() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, approver, all) = (&it.cluster, it.approver().await, [0, 1, 2, 3].map(|n| it.launch(n)));
    futures::future::join_all(all.iter().map(|node| it.join(node))).await;
    cluster.kubectl_ok("taint nodes --all node.kubernetes.io/not-ready-").await;
    drop(approver);
    let (live, abroad) = (&all[3], it.aws.elsewhere(ACCOUNT, "eu-west-1"));

    let mistakes: [(&[&str], _); 3] = [
        (&[WORKERS, "config.aws.region=eu-west-1"], &abroad),
        (&["config.aws.allow[0].asg=wrokers"], &it.aws),
        (&[WORKERS], &it.aws),
    ];
    for (n, (values, place)) in mistakes.into_iter().enumerate() {
        if values == [WORKERS] {
            place.cloud().instances.clear();
        }
        place.put(Instance { state: "terminated", ..all[n].clone() });
        install(cluster, values).await;
        let approver = it.approver().await;
        taint_is(cluster, &all[n].name, true).await;
        approver.terminate().await;
        assert!(!cluster.is_tainted(&live.name).await, "{values:?}");
    }
}
