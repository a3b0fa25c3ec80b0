//! Several clusters under one release: what a label does, and what one cluster is worth in another.

use approver_core::csr::State;
use lab::machines::Provider::{Aws, Vsphere};
use lab::repository;

use super::*;
use crate::ISSUED;
use crate::alerts::assert_firing;
use crate::chart::{CHART, WORKERS, render};
use crate::gate::{is_refused, restore_bindings};
use crate::setting::NOT_PROVEN;

#[tokio::test]
async fn a_label_gates_a_cluster_and_nothing_of_one_counts_in_another() {
    const NAMES: [&str; 3] = [PROD, "fleet/test", "other/prod"];
    let (home, a, b, c) = tokio::join!(Home::start(&[]), Workload::start(), Workload::start(), Workload::start());
    if !can_be_gated(&home).await {
        return;
    }
    let clusters = [&a, &b, &c];
    let firsts = [0, 1, 2].map(|n| Machine::new(Aws, 10 + n).of(NAMES[n as usize]).first());
    let workers = [0, 1, 2].map(|n| Machine::new(Aws, n).of(NAMES[n as usize]));
    // It has a name that the first Cluster has too, with another token and another address.
    let namesake = Machine { name: "twin".into(), node: "twin".into(), ..Machine::new(Vsphere, 3).of(NAMES[2]) };
    let twin = Machine { name: "twin".into(), node: "twin".into(), ..Machine::new(Vsphere, 4) };
    let mut first_keys = Vec::new();
    for n in 0..3 {
        first_keys.push(clusters[n].init(&firsts[n]).await);
        home.add(NAMES[n], None, clusters[n], &[&firsts[n], &workers[n], &twin, &namesake]).await;
    }
    let (fleet, built_in) = (home.replica().await, a.0.built_in().await);

    // A dry run judges, and writes nothing. The others have no label, and get nothing at all.
    restore_bindings(&b).await;
    home.label(NAMES[1], "=dry-run").await;
    let asked = b.file(workers[1].bootstrap_as(&workers[1].node)).await;
    assert_eq!(fleet.logged(&asked, "AutoApproved").await["spans"][0]["cluster"], NAMES[1]);
    home.command("doctor --cluster fleet/test").await.expect(0, "it is a dry run").expect(0, "joins: NOT protected");
    assert_eq!((b.state(&asked).await, a.writings().await + &b.writings().await), (State::Pending, String::new()));
    assert!(!fleet.metrics().await.contains(PROD));
    b.kubectl_ok(&format!("delete csr {asked}")).await;

    for name in NAMES {
        home.label(name, "=enforce").await;
    }
    for n in 0..3 {
        let (cluster, worker) = (clusters[n], &workers[n]);
        cluster.until_gated().await;
        cluster.renews(&first_keys[n]).await;
        cluster.0.is_kept_out(&NodeKey::of_cluster(cluster, "stranger")).await;
        let key = cluster.joins(worker).await;
        assert_eq!(cluster.serve(&key, &[&worker.node, &worker.addresses[0]]).await, ISSUED);
        let id = format!("{}.{}", worker.namespace, worker.name);
        let labelled = format!("get nodes -l kube-approver.node-restriction.kubernetes.io/machine={id}");
        eventually("its label", async || cluster.kubectl_ok(&labelled).await.contains(&worker.node).then_some(()))
            .await;
        assert_eq!(cluster.0.record(&id).await.unwrap().node, worker.node);

        for other in workers.iter().filter(|other| other.name != worker.name) {
            assert_eq!(cluster.ask(other.bootstrap_as(&other.node)).await, "Pending InstanceNotFound");
            assert_eq!(cluster.serve(&key, &[&other.addresses[0]]).await, "Pending SanNotListed");
            assert_eq!(cluster.serve(&key, &[&other.node]).await, "Pending SanNotListed");
        }
    }
    let theft = a.file(namesake.bootstrap_as("twin")).await;
    assert_eq!(a.fate(&theft).await.0, NOT_PROVEN);
    is_refused(&a, &built_in, &theft).await;
    assert_eq!(a.ask(workers[1].bootstrap_as("twin")).await, NOT_PROVEN);
    assert_eq!(c.ask(twin.bootstrap_as("twin")).await, NOT_PROVEN);
    let (key, _) = (a.joins(&twin).await, c.joins(&namesake).await);
    assert_eq!(a.serve(&key, &[&namesake.addresses[0]]).await, "Pending SanNotListed");
    assert_eq!(a.serve(&key, &[&twin.addresses[0]]).await, ISSUED);

    // Each command needs only the management cluster.
    home.command("check --cluster other/prod --pending").await.expect(1, "RequesterNotProven");
    drop(built_in);
    for cluster in clusters {
        cluster.kubectl_ok("delete csr --all").await;
    }
    fleet.metric_reaches("pending_requests", 0).await;
    fleet.metric_reaches("waiting_nodes", 0).await;
    assert_firing(&fleet, &[]).await;
    home.command("identities --cluster other/prod twin").await.expect(0, "other.twin");
    home.command("adopt --cluster fleet/prod twin").await.expect(0, "fleet.twin");
    let revoked = home.command("revoke --cluster other/prod twin").await;
    assert!(!revoked.expect(0, "is revoked").stderr.contains("no approver"));
    assert!(a.0.may_write(&key).await);
    home.command("check").await.expect(2, "--cluster NAMESPACE/NAME");
    home.command("check --cluster fleet/none").await.expect(2, "there is no Secret none-kubeconfig");

    let doctor = home.command("doctor --cluster fleet/test").await;
    doctor.expect(0, "fleet/test: it is enforced").expect(0, "joins: protected").expect(0, "dead keys: protected");
    home.command("doctor").await.expect(1, "0 of 0 pods ready").expect(1, "other/prod: it is enforced");

    // What is deleted or changed is put back.
    b.kubectl_ok("delete validatingadmissionpolicy kube-approver-exclusive").await;
    b.kubectl_ok("delete rolebinding kube-approver-tickets").await;
    b.kubectl_ok("create rolebinding kube-approver-tickets --clusterrole view --group system:nodes").await;
    let narrowed = r#"{"spec":{"matchResources":{"objectSelector":{"matchLabels":{"a":"b"}}}}}"#;
    c.kubectl_ok(&format!("patch validatingadmissionpolicybinding kube-approver-registration -p {narrowed}")).await;
    c.kubectl_ok("annotate validatingadmissionpolicybinding kube-approver-registration kube-approver.io/cluster-")
        .await;
    home.tells(NAMES[1], "GateRestored", "the RoleBinding kube-approver-tickets, the ValidatingAdmissionPolicy").await;
    home.tells(NAMES[2], "GateRestored", "kube-approver-registration").await;
    assert!(b.is_gated().await && c.is_gated().await && home.events(PROD, "GateRestored").await.is_empty());

    for (metric, value) in [("gate_open", 0), ("registration_open", 0), ("leader", 3)] {
        fleet.metric_reaches(metric, value).await;
    }
    let served = fleet.metrics().await;
    assert!(METRICS.iter().all(|name| served.contains(name)) && served.ends_with("# EOF\n"));
    assert_eq!([served.matches("# TYPE kube_approver_leader ").count(), served.matches("# EOF").count()], [1, 1]);
    assert!(served.contains(r#"kube_approver_leader{cluster="other/prod",mode="enforce"} 1"#));
    assert!(!fleet.terminate().await.expect(0, "").stderr.contains("s3cr3t"));
}

#[tokio::test]
async fn a_cluster_that_is_labelled_before_it_exists_comes_up() {
    let (home, mut workload) = tokio::join!(Home::start(&[]), Workload::start());
    if !can_be_gated(&home).await {
        return;
    }
    workload.0.cluster.kill_apiserver();
    let (first, workers) = (Machine::new(Aws, 9).first(), [0, 1, 2].map(|n| Machine::new(Aws, n)));
    let fleet = home.replica().await;
    home.objects.apply(&machines::member(PROD, Some("enforce"))).await;
    home.tells(PROD, "Provisioning", "there is no Secret prod-kubeconfig").await;
    assert_firing(&fleet, &[]).await;
    home.objects.put_kubeconfig(PROD, fs::read(&workload.admin_kubeconfig).unwrap()).await;
    for machine in workers.iter().chain([&first]) {
        home.objects.put(machine).await;
    }

    workload.0.cluster.start_apiserver().await;
    home.tells(PROD, "Waiting", "until it has a control-plane Node").await;
    assert_eq!(workload.writings().await, "");
    let renewal = NodeKey::of_cluster(&workload, &first.node);
    let (renewal, key) = (renewal.renew().await, renewal);
    let joined = futures::future::join_all(workers.iter().map(|worker| workload.joins(worker)));
    let init = async {
        key.register(&workload).await.expect(0, "");
        workload.kubectl_ok(&format!("label node {} node-role.kubernetes.io/control-plane=", first.node)).await;
    };
    tokio::join!(joined, init);
    workload.renews(&renewal.collect(&workload).await).await;
    workload.until_gated().await;
    workload.ticket_is(&first.node, true).await;
    // Only the first key that it showed was taken on trust.
    let forged = NodeKey::of_cluster(&workload, &first.node).renew().await.name;
    assert_eq!(workload.fate(&forged).await.0, "Pending CredentialUnknown");

    let late = Machine::new(Aws, 3);
    home.objects.put(&late).await;
    fleet.terminate().await.expect(0, "");
    let asked = workload.ask_to_join(late.bootstrap_as(&late.node)).await;
    home.command(&format!("approve --cluster {PROD} --node {}", late.node)).await.expect(0, "has its certificate");
    workload.0.registers(&asked.collect(&workload).await).await;
}

#[tokio::test]
async fn a_gate_that_helm_owns_is_never_touched_and_the_fleet_takes_over_when_that_is_uninstalled() {
    let (home, workload) = tokio::join!(Home::start(&["config.clusterApi.namespaces={fleet}"]), Workload::start());
    if !can_be_gated(&home).await {
        return;
    }
    let (first, worker) = (Machine::new(Aws, 9).first(), Machine::new(Aws, 0));
    workload.init(&first).await;
    let section = "config.cloud=cluster-api,config.clusterApi.namespace=fleet,config.clusterApi.cluster=prod";
    install(&workload, &["profile=workload", section]).await;
    let gate = async || String::from_iter(workload.writings().await.lines().filter(|it| it.starts_with("Validating")));
    let helms = gate().await;
    home.add("other/prod", Some("enforce"), &workload, &[]).await;
    home.add(PROD, Some("enforce"), &workload, &[&first, &worker]).await;
    let fleet = home.replica().await;
    home.tells(PROD, "GateNotOurs", "left to whoever installed").await;
    workload.joins(&worker).await;
    let held = workload.file(Csr::bootstrap("made-up")).await;

    home.label(PROD, "=off").await;
    eventually("its series to go", async || (!fleet.metrics().await.contains("/prod")).then_some(())).await;
    home.command("lift --cluster fleet/prod").await.expect(1, "no fleet made this cluster's gate");
    home.command("doctor --cluster other/prod").await.expect(2, "serves the namespace other");
    assert_eq!((gate().await, workload.state(&held).await), (helms, State::Pending));

    home.label(PROD, "=enforce").await;
    workload.0.helm("uninstall").await;
    home.tells(PROD, "GateRestored", "kube-approver-exclusive").await;
    workload.until_gated().await;
}

#[tokio::test]
async fn values_that_would_leave_a_gated_cluster_unserved_are_refused() {
    for (value, cause) in [
        ("dryRun=true", "cannot go with dryRun"),
        ("exclusive=false", "cannot go with exclusive: false"),
        ("config.signers=serving", "cannot go with signers: serving"),
        ("config.cloud=none", "needs config.cloud: cluster-api"),
        ("config.clusterApi.cluster=prod", "takes no config.clusterApi.namespace or cluster"),
        ("config.clusterApi.defaultMode=on", "schema"),
    ] {
        render(&["profile=fleet", value]).await.expect(1, cause);
    }
    render(&["config.cloud=cluster-api", "config.clusterApi.cluster=prod"])
        .await
        .expect(1, "needs namespace and cluster");
    assert!(!render(&[WORKERS]).await.expect(0, "").stdout.contains("gate.yaml"));

    let scratch = lab::Scratch::default();
    let values = scratch.write("values.yaml", "profile: fleet\nconfig: {clusterApi: {defaultMode: off}}\n");
    Process::run(slim_binary().args(["validate", &values])).await.expect(0, "valid Helm values");
    let mut helm = lab::tool("helm");
    let rendered = Process::run(helm.args(["template", "-f", &values]).arg(repository(CHART))).await;
    let config = scratch.write("config.yaml", "{cloud: cluster-api, clusterApi: {defaultMode: false}}");
    rendered.expect(0, "defaultMode: false");
    Process::run(slim_binary().args(["validate", &config])).await.expect(0, "valid config");
}
