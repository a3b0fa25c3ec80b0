//! What an installation with only its source's settings protects, and the ways to get there.

use approver_core::csr::State;
use approver_core::testing::Csr;
use approver_ops::{Config, Policy};
use jiff::{SignedDuration, Timestamp};
use lab::aws::Instance;
use lab::{Cluster, NodeKey, Options, Process, Replica, eventually, repository, tool};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::chart::{CHART, WORKERS, helm, install};
use crate::gate::is_refused;
use crate::setting::{MISMATCH, NO_RECORDS, NOT_PROVEN, Setting};

/// What `doctor`'s first five rows say is not protected.
async fn unprotected(it: &Setting) -> Vec<String> {
    let rows: Vec<Value> = serde_json::from_str(&it.command("doctor -o json").await.stdout).unwrap();
    assert!(rows[..5].iter().all(|row| row["check"] == "protection"), "{rows:?}");
    let warnings = rows[..5].iter().filter(|row| row["status"] == "warning");
    warnings.map(|row| row["message"].as_str().unwrap().split(':').next().unwrap().to_owned()).collect()
}

/// Sees a new instance join on the shared token, which only the built-in approver lets it do.
pub(crate) async fn join_unchecked(it: &Setting, n: u32) -> (Instance, NodeKey) {
    let node = Instance { launched: Timestamp::now() - SignedDuration::from_secs(1), ..Instance::worker(n) };
    it.aws.put(node.clone());
    let key = it.cluster.join(Csr::bootstrap(&node.name)).await;
    (node, key)
}

pub(crate) async fn is_labelled(cluster: &Cluster, node: &Instance) {
    let labelled = format!("get nodes -o name -l kube-approver.node-restriction.kubernetes.io/machine={}", node.id);
    eventually("its label", async || cluster.kubectl_ok(&labelled).await.contains(&node.name).then_some(())).await;
}

#[tokio::test]
async fn with_only_an_allow_list_a_thief_and_a_dead_key_get_nothing() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, built_in, approver) = (&it.cluster, it.built_in().await, it.approver().await);
    let [live, dead] = [0, 1].map(|n| it.launch(n));
    let (own, stolen) = (it.join(&live).await, it.join(&dead).await);
    assert_eq!([it.fates(&own, &live).await, it.fates(&stolen, &dead).await], [[ISSUED; 2]; 2]);
    is_labelled(cluster, &live).await;
    let successor = it.replace(&dead);
    drop(approver);

    let _approver = it.approver().await;
    assert_eq!(it.fates(&stolen, &dead).await, [MISMATCH; 2]);
    it.join(&successor).await;
    assert_eq!(it.fates(&stolen, &dead).await, [MISMATCH; 2]);
    let theft = cluster.file(Csr::bootstrap(&live.name)).await;
    assert_eq!(cluster.fate(&theft).await.0, NOT_PROVEN);
    is_refused(cluster, &built_in, &theft).await;
    assert_eq!(unprotected(&it).await, [""; 0]);
    it.command("doctor").await.expect(0, "a new node needs");

    let upgrade = ["upgrade", "--kubeconfig", &cluster.admin_kubeconfig];
    for value in ["dryRun=true", "config.signers=serving", "profile=eks", "extraArgs={--dry-run}"] {
        helm(&upgrade, &[WORKERS, value]).await.expect(1, "this upgrade would open the gate");
    }
    install(cluster, &[WORKERS, NO_RECORDS, "config.verifyNodes=false"]).await;
    assert_eq!(unprotected(&it).await, ["dead keys", "labels"]);
    assert_eq!(cluster.state(&theft).await, State::Pending);

    install(cluster, &[WORKERS, "exclusive=false"]).await;
    assert_eq!(unprotected(&it).await, ["joins", "renewals", "dead keys"]);
    drop(built_in);
    let _built_in = Process::spawn(&mut cluster.controller_manager("csrapproving"));
    cluster.issued(&theft).await;
}

#[tokio::test]
async fn nodes_that_join_before_and_during_a_dry_run_go_on_after_the_cut_over() {
    let Some(it) = Setting::bare(Options::default()).await.since(32).await else { return };
    let (cluster, built_in) = (&it.cluster, it.built_in().await);
    cluster.remove_records().await;
    let before = join_unchecked(&it, 0).await;
    install(cluster, &[WORKERS, "dryRun=true"]).await;
    let shadow = it.approver().await;
    let (during, (renewed, first)) = (join_unchecked(&it, 1).await, join_unchecked(&it, 2).await);
    let renewed = (renewed, first.renew().await.collect(cluster).await);
    shadow.metric_reaches(r#"audit_violations_total{reason="RequesterNotProven"}"#, 2).await;
    assert_eq!((unprotected(&it).await.len(), &*cluster.kubectl_ok("get nodeidentities -o name").await), (5, ""));
    // Records begin at a whole second, and what others approve from then on is a violation.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;

    install(cluster, &[WORKERS]).await;
    drop(shadow);
    let _approver = it.approver().await;
    it.join(&it.launch(3)).await;
    it.command("doctor").await.expect(0, "\n0 problems");
    for (node, key) in [&before, &during, &renewed] {
        assert_eq!(it.fates(key, node).await, [ISSUED; 2], "{}", node.name);
        is_labelled(cluster, node).await;
    }
    is_refused(cluster, &built_in, &cluster.file(Csr::bootstrap(&during.0.name)).await).await;
}

#[tokio::test]
async fn the_readmes_commands_work_with_no_chart_and_then_with_one() {
    let it = Setting::bare(Options::default()).await;
    let (cluster, readme) = (&it.cluster, std::fs::read_to_string(repository("README.md")).unwrap());
    cluster.remove_manifests().await;
    it.aws.put(Instance::worker(0));
    cluster.add_node(&Instance::worker(0).name, Cluster::readiness(true)).await;
    let lines = readme.lines().filter_map(|line| line.strip_prefix("kube-approver ")?.split_once("  #"));
    let [init, doctor, dry_run] = Vec::from_iter(lines.map(|(line, _)| line.trim()))[..] else { panic!("{readme}") };
    let command = |line: &str| {
        let mut command = it.admin();
        command.args(line.split_whitespace()).current_dir(cluster.scratch.path(""));
        command
    };

    let mut pods = Vec::new();
    for n in [1, 2] {
        let (init, file) = init.split_once('>').unwrap();
        let drafted = Process::run(&mut command(init)).await;
        cluster.scratch.write(file, &drafted.expect(0, "workers").stdout);
        Process::run(&mut command(doctor)).await.expect(0, "\n0 problems");
        pods.clear();
        let (shadow, node) = (Replica::spawn(&mut command(dry_run)).ready().await, it.launch(n));
        let asked = cluster.ask_to_join(node.bootstrap()).await;
        shadow.logged(&asked.name, "AutoApproved").await;
        it.command("check --allowed-asgs workers --pending").await.expect(0, "AutoApproved");
        assert_eq!(cluster.kubectl_ok("get crd -o name").await.is_empty(), n == 1);

        let _approver = Replica::spawn(&mut command(&dry_run.replace("--dry-run", ""))).ready().await;
        it.recorded(&node, &asked.collect(cluster).await).await;
        if n == 1 {
            // The release of the manual takes the CRD over.
            let mut helm = tool("helm");
            helm.args(["install", "kube-approver", "-n=kube-system", "--kubeconfig", &cluster.admin_kubeconfig]);
            Process::run(helm.arg(repository(CHART)).args(["--set", WORKERS])).await.expect(0, "deployed");
            let kept = cluster.kubectl_ok("get crd -o jsonpath={..annotations}").await;
            assert!(kept.contains("resource-policy") && it.record(&node.id).await.is_some(), "{kept}");
            pods.push(it.replica().await);
        }
    }
}

#[tokio::test]
async fn an_embedders_approver_goes_by_the_records_as_run_does() {
    let Some(it) = Setting::bare(Options::default()).await.since(32).await else { return };
    let (cluster, config) =
        (&it.cluster, json!({"cloud": "static", "static": {"machines": [{"name": "a", "tokenId": "abcdef"}]}}));
    let approver = it.run(&config).await;
    let own = cluster.join(Csr::bootstrap("a")).await;
    approver.says(&own.fingerprint.to_string()).await;
    drop(approver);

    let client = approver_ops::connect::client(
        approver_ops::kubeconfig::at(cluster.admin_kubeconfig.as_ref(), None).await.unwrap(),
    )
    .unwrap();
    let policy = Policy::new(Config::load(cluster.scratch.path("config.yaml")).unwrap()).unwrap();
    let embedded = policy.approver(Some(&client), &mut Default::default()).await.unwrap();
    for (key, expected) in [(own, "AutoApproved"), (NodeKey::of_cluster(cluster, "a"), "CredentialUnknown")] {
        let csr = cluster.csrs().get(&key.renew().await.name).await.unwrap();
        assert_eq!(embedded.evaluate(&csr, &client).await.reason.code(), expected);
    }
}
