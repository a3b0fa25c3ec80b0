//! What `revoke` stops, whatever the node has done before. The rehearsal tries it on a real kubelet.

use std::time::Duration;

use approver_aws::testing::bootstrap_by;
use approver_core::csr::CertificateSigningRequest;
use approver_core::testing::Csr;
use futures::{StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{WatchEvent, WatchParams};
use lab::aws::Instance;
use lab::{Cluster, Front, NodeKey, Options, Process, Proxy, Replica, eventually};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::defaults::is_labelled;
use crate::setting::{MISMATCH, NO_RECORDS, REVOKED, STOPPED, Setting, UNPROTECTED};

async fn is_cordoned(cluster: &Cluster, node: &str) -> bool {
    cluster.kubectl_ok(&format!("get node {node} -o jsonpath={{.spec.unschedulable}}")).await == "true"
}

/// kubectl would read the object first, and a node may not read a status.
async fn patch(key: &NodeKey, path: &str, change: Value) -> kube::Result<String> {
    let request = http::Request::patch(path).header("Content-Type", "application/merge-patch+json");
    key.client().await.request_text(request.body(change.to_string().into_bytes()).unwrap()).await
}

#[tokio::test]
async fn no_certificate_of_a_revoked_name_writes_however_it_is_encoded_until_that_is_undone() {
    for (rsa, values) in [(false, &[][..]), (true, &[]), (false, &[NO_RECORDS]), (true, &[NO_RECORDS])] {
        let Some(it) = Setting::with_policies(Options { rsa, ..Default::default() }, values).await else { return };
        let (cluster, approver, [node, other]) = (&it.cluster, it.approver().await, [0, 1].map(|n| it.launch(n)));
        let (first, others) = (cluster.join(node.bootstrap()).await, cluster.join(other.bootstrap()).await);
        let keys = [first.encoded_anew(cluster), vec![first.renew().await.collect(cluster).await, first]].concat();
        assert_eq!(keys.len(), if rsa { 4 } else { 5 });
        let writes = async || futures::future::join_all(keys.iter().map(|key| it.may_write(key))).await;

        it.command(&format!("revoke {} --evict --dry-run", node.name)).await.expect(0, "nothing was written");
        assert!(!writes().await.contains(&false) && !is_cordoned(cluster, &node.name).await);
        it.command(&format!("revoke {}", node.name)).await.expect(0, STOPPED);
        assert!(!writes().await.contains(&true) && it.may_write(&others).await);
        let (own, path) = (keys.last().unwrap(), format!("/api/v1/nodes/{}", node.name));
        for (path, change) in [
            (format!("{path}/status"), json!({"status": {"phase": "Running"}})),
            (path, json!({"spec": {"unschedulable": false}})),
        ] {
            let refusal = patch(own, &path, change).await.unwrap_err().to_string();
            assert!(refusal.contains("this node is revoked"), "{refusal}");
        }
        assert!(is_cordoned(cluster, &node.name).await && !is_cordoned(cluster, &other.name).await);

        approver.metric_reaches("revoked_nodes", 1).await;
        cluster.patch_node(&node.name, Cluster::readiness(false)).await;
        let again = cluster.file(node.bootstrap()).await;
        assert_eq!([cluster.fate(&again).await.0, cluster.ask(bootstrap_by(&node.id, &node.id)).await], [REVOKED; 2]);
        it.command(&format!("check {again}")).await.expect(1, "Revoked");
        it.command(&format!("approve --node {} --timeout 1s", node.id)).await.expect(3, "Revoked");
        cluster.kubectl_ok("delete csr --all").await;

        it.command(&format!("revoke --undo {}", node.name))
            .await
            .expect(0, "is restored")
            .expect(0, "needs a new name");
        assert!(!writes().await.contains(&false) && !is_cordoned(cluster, &node.name).await);
        approver.metric_reaches("revoked_nodes", 0).await;
        assert_eq!(it.fates(keys.last().unwrap(), &node).await, [ISSUED; 2]);
        let left = cluster.kubectl_ok("get validatingadmissionpolicy,validatingadmissionpolicybinding -o name").await;
        assert!(!left.contains("kube-approver-revoked"), "no policy stands while nobody is revoked: {left}");
    }
}

#[tokio::test]
async fn a_node_needs_no_sound_record_and_an_instance_or_a_fingerprint_needs_one() {
    let Some(it) = Setting::with_policies(Options::default(), &["config.verifyNodes=false"]).await else { return };
    let (cluster, launched) = (&it.cluster, Timestamp::now() - SignedDuration::from_hours(1));
    let old = Instance { launched, ..Instance::worker(0) };
    it.aws.put(old.clone());
    let earlier = Replica::start(cluster, &it.aws.url, &UNPROTECTED).await;
    let mut keys = vec![cluster.join(old.bootstrap()).await];
    drop(earlier);
    cluster.kubectl_ok("delete csr --all").await;
    let claim = json!({"spec": {"providerID": format!("aws:///us-east-1a/{}", old.id)}});
    cluster.kubectl_ok(&format!("patch node {} -p {claim}", old.name)).await;
    let (_approver, [damaged, by_id, by_key]) = (it.approver().await, [1, 2, 3].map(|n| it.launch(n)));
    for node in [&damaged, &by_id, &by_key] {
        keys.push(it.join(node).await);
    }
    let damage = json!({"spec": {"joined": "9999-12-31T23:59:59Z"}});
    cluster.kubectl_ok(&format!("patch nodeidentity {} --type merge -p {damage}", damaged.id)).await;
    it.command("doctor").await.expect(1, "mend or delete it");

    it.command(&format!("revoke {} --force", old.id)).await.expect(1, &format!("the Node {} claims to be", old.name));
    it.command(&format!("revoke {} --force", keys[0].fingerprint)).await.expect(1, "revoke the node by its name");
    it.command(&format!("revoke {} {} {} {}", old.name, damaged.name, by_id.id, keys[3].fingerprint))
        .await
        .expect(0, "");
    for key in &keys {
        assert!(!it.may_write(key).await, "{}", key.node);
    }
    it.command("revoke --list").await.expect(0, &damaged.id).expect(0, &by_key.id);
}

#[tokio::test]
async fn nothing_that_the_node_files_keeps_it_from_being_revoked() {
    let Some(it) = Setting::with_policies(Options { no_signer: true, ..Default::default() }, &[]).await else { return };
    let (cluster, approver, node) = (&it.cluster, it.approver().await, it.launch(0));
    let signer = Process::spawn(&mut cluster.controller_manager("csrsigning"));
    let key = it.join(&node).await;
    drop(signer);
    let awaits =
        async |n| eventually("its record", async || it.record(&node.id).await.filter(|it| it.awaited.len() >= n)).await;
    key.file(Csr::renewal(&node.name).named(&"x".repeat(70_000))).await;
    assert!(json!(awaits(1).await).to_string().len() < 2000);
    let approved = key.renew().await;
    approver.logged(&approved.name, "AutoApproved").await;

    let csrs = Api::<CertificateSigningRequest>::all(key.client().await);
    let renew = async {
        loop {
            if let Err(error) = csrs.create(&Default::default(), &Csr::renewal(&node.name).build()).await {
                return error.to_string();
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let far = Proxy::with_delay(cluster.port, Duration::from_millis(20)).await;
    let kubeconfig = std::fs::read_to_string(&cluster.admin_kubeconfig).unwrap();
    let kubeconfig = kubeconfig.replace(&format!(":{}", cluster.port), &format!(":{}", far.port));
    let revoke = async {
        awaits(10).await;
        it.command(&format!("revoke {} --kubeconfig {}", node.id, cluster.scratch.write("far", kubeconfig))).await
    };
    let (refusal, output) = tokio::join!(renew, revoke);
    output.expect(0, STOPPED);
    assert!(refusal.contains("this node is revoked") && it.record(&node.id).await.unwrap().revoked.is_some());

    let _signer = Process::spawn(&mut cluster.controller_manager("csrsigning"));
    assert!(!it.may_write(&approved.collect(cluster).await).await, "it was issued after the revocation");
}

fn pod(name: &str, node: &str) -> Value {
    let reference = |kind: &str| json!({"name": format!("{name}-{kind}")});
    let container = json!({"name": "c", "image": "i", "envFrom": [{"secretRef": reference("env")}]});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "nodeName": node,
            "serviceAccountName": "lab-kube-approver",
            "containers": [container],
            "imagePullSecrets": [reference("pull")],
            "volumes": [
                {"name": "v", "secret": {"secretName": name}},
                {"name": "w", "persistentVolumeClaim": {"claimName": name}},
            ],
        },
    })
}

fn volume(claim: &str) -> Value {
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": "kube-system", "name": claim},
        "csi": {"driver": "d", "volumeHandle": claim, "nodeStageSecretRef": {"namespace": "disks", "name": claim}},
    });
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": claim}, "spec": spec})
}

#[tokio::test]
async fn evicting_ends_new_reads_despite_finalizers_and_a_restart_ends_an_open_watch() {
    let Some(mut it) = Setting::with_policies(Options::default(), &[]).await else { return };
    let (cluster, _approver, [node, other]) = (&it.cluster, it.approver().await, [0, 1].map(|n| it.launch(n)));
    let (key, others) = (it.join(&node).await, it.join(&other).await);
    for (name, on) in [("pay", &key), ("shop", &others)] {
        cluster.apply(&format!("{}{}", pod(name, &on.node), volume(name))).await;
        cluster.kubectl_ok(&format!("create secret generic {name} --from-literal=key=first")).await;
        eventually("the right", async || {
            on.kubectl(cluster, &format!("get secret {name}")).await.code.filter(|it| *it == 0)
        })
        .await;
    }
    let hold = json!({"metadata": {"finalizers": ["example.com/stay"]}});
    for path in [&format!("/api/v1/nodes/{}", node.name), "/api/v1/namespaces/kube-system/pods/pay/status"] {
        assert!(patch(&key, path, hold.clone()).await.unwrap().contains("example.com/stay"));
    }
    let secrets = Api::<Secret>::namespaced(key.client().await, "kube-system");
    let one = WatchParams::default().fields("metadata.name=pay").disable_bookmarks();
    let mut open = secrets.watch(&one, "0").await.unwrap().boxed();
    open.try_next().await.unwrap();

    let output = it.command(&format!("revoke {} --reason drill", node.name)).await;
    output.expect(0, "its Node is cordoned").expect(0, &format!("revoke --evict {}", node.name));
    let [event] = &cluster.events(&node.name).await[..] else { panic!("there is not one Event") };
    assert_eq!(
        [&event.reason, &event.message].map(|it| it.as_deref().unwrap()),
        ["Revoked", "revoked by admin: drill"]
    );
    cluster.kubectl_ok("delete pod pay --force --grace-period 0 --wait=false").await;
    key.kubectl(cluster, "get secret pay").await.expect(0, "pay");

    let output = it.follow("compromised.md", "1. ", &format!("node={}", node.name)).await;
    let steps = output.expect(0, "deleted with 1 pod").stdout.split_once("Restart each API server").unwrap().1;
    let (secrets, accounts) = steps.split_once("rotate").unwrap().1.split_once("service account").unwrap();
    let listed = Vec::from_iter(secrets.lines().filter(|line| line.contains('/')).map(str::trim));
    assert!(accounts.contains("kube-system/lab-kube-approver"), "{accounts}");
    assert_eq!(listed, ["disks/pay", "kube-system/pay", "kube-system/pay-env", "kube-system/pay-pull"]);
    assert_eq!(cluster.kubectl_ok("get nodes,pods -o name").await, format!("node/{}\npod/shop\n", other.name));
    eventually("the end of its reads", async || {
        key.kubectl(cluster, "get secret pay").await.code.filter(|it| *it == 1)
    })
    .await;
    others.kubectl(cluster, "get secret shop").await.expect(0, "shop");

    cluster.kubectl_ok("annotate secret pay rotated=early").await;
    let event = open.try_next().await;
    assert!(matches!(event, Ok(Some(WatchEvent::Modified(_)))), "this is why the restart comes first: {event:?}");
    it.cluster.start_apiserver().await;
    assert!(!matches!(open.try_next().await, Ok(Some(_))));
    key.kubectl(&it.cluster, "get secret pay --watch").await.expect(1, "Forbidden");
    assert!(!it.may_write(&key).await);
}

#[tokio::test]
async fn a_successor_is_stopped_only_by_force_and_the_next_one_is_told_to_take_another_name() {
    let Some(it) = Setting::with_fingerprints().await else { return };
    let (cluster, approver, dead) = (&it.cluster, it.approver().await, it.launch(0));
    let stolen = it.join(&dead).await;
    let successor = it.replace(&dead);
    drop(approver);
    let _approver = it.approver().await;
    let own = it.join(&successor).await;
    assert_eq!(it.fates(&stolen, &dead).await, [MISMATCH; 2]);

    for sought in [dead.id.clone(), stolen.fingerprint.to_string(), format!("{} --evict", dead.id)] {
        let output = it.command(&format!("revoke {sought}")).await;
        output.expect(1, &format!("{} has taken the name", successor.id)).expect(1, "kubectl drain");
    }
    it.command(&format!("revoke {}", dead.name)).await.expect(2, "has been several instances");
    assert!(it.may_write(&own).await && !is_cordoned(cluster, &dead.name).await);

    let variables = format!("node={} earlier={}", dead.name, dead.id);
    it.follow("compromised.md", "When a dead node's key", &variables).await.expect(0, "drained").expect(0, STOPPED);
    assert!(!it.may_write(&stolen).await && !it.may_write(&own).await);
    it.command(&format!("revoke {}", successor.id)).await.expect(0, STOPPED);
    it.command(&format!("revoke --undo {}", successor.id)).await.expect(1, "stays revoked");
    assert!(!it.may_write(&stolen).await);

    let next = it.replace(&successor);
    let (fate, message) = cluster.fate(&cluster.file(next.bootstrap()).await).await;
    assert!(fate == REVOKED && message.contains(&format!("replace {}", next.id)), "{fate}: {message}");
    assert_eq!(cluster.ask(bootstrap_by(&next.id, &next.id)).await, ISSUED, "it is not the revoked machine");
}

#[tokio::test]
async fn a_slip_or_a_control_plane_node_takes_force_and_a_gap_in_the_gate_is_warned_of() {
    let Some(it) = Setting::with_policies(Options::default(), &[NO_RECORDS, "exclusive=false"]).await else { return };
    let (cluster, _approver, node) = (&it.cluster, it.approver().await, it.launch(0));
    let key = cluster.join(node.bootstrap()).await;
    cluster.add_node("head", json!({})).await;
    let role = "node-role.kubernetes.io/control-plane=";
    cluster.kubectl_ok(&format!("label node head {role}")).await;
    cluster.kubectl_ok("cordon head").await;
    key.kubectl(cluster, &format!("label node {} {role}", node.name)).await.expect(1, "not allowed to modify labels");

    for (name, why) in [("head", "holds the CA's key"), ("haed", "check its spelling")] {
        it.command(&format!("revoke {} {name}", node.name)).await.expect(1, "needs --force").expect(1, why);
        assert!(it.may_write(&key).await, "it revokes all or none");
        let forced = it.command(&format!("revoke {name} --force")).await;
        assert!(!forced.expect(0, STOPPED).stderr.contains("another name"), "{forced:?}");
    }
    it.command("revoke --undo head haed").await.expect(0, "head is restored; its Node stays cordoned");

    cluster.let_built_in_approve("open").await;
    let role = cluster.kubectl_ok("get clusterrole lab-kube-approver -o json").await;
    cluster.apply(&role.replace("kube-approver-revoked-nodes", "another")).await;
    it.command(&format!("revoke {}", node.name))
        .await
        .expect(0, "the gate is open")
        .expect(0, "cannot see this revocation");
}

#[tokio::test]
async fn it_fails_unless_it_has_seen_a_write_refused() {
    let flags = vec!["--disable-admission-plugins=ValidatingAdmissionPolicy".to_owned()];
    let it = Setting::new(Options { apiserver_flags: flags, ..Default::default() }, &[]).await;
    let (cluster, _approver, node) = (&it.cluster, it.approver().await, it.launch(0));
    let key = it.join(&node).await;
    let has_policies = cluster.minor().await >= 30;
    let cause = if has_policies { "the API server does not follow it" } else { "needs Kubernetes 1.30" };

    let output = it.command(&format!("revoke {}", node.name)).await;
    output.expect(1, cause).expect(1, "is NOT stopped").expect(1, "What is left to do");
    assert!(it.may_write(&key).await);
    assert_eq!(it.fates(&key, &node).await, [REVOKED; 2]);
    let (code, finding) = if has_policies { (1, "is on the list, and can write") } else { (0, "stops no writes") };
    it.command("doctor").await.expect(code, finding);
}

#[tokio::test]
async fn an_id_leads_to_the_node_with_its_verified_label_or_is_refused_even_by_force() {
    let Some(it) = Setting::with_policies(Options::default(), &[]).await else { return };
    let (cluster, node) = (&it.cluster, it.launch(0));
    let key = NodeKey::of_cluster(cluster, &node.name);
    cluster.add_node(&node.name, json!({"addresses": [{"type": "InternalIP", "address": node.ip}]})).await;
    for sought in [&node.id, &node.ip, node.name.split('.').next().unwrap(), "3c9a41d07be25f6810aa93d2c4e7f051"] {
        for force in ["", " --force"] {
            it.command(&format!("revoke {sought} --evict{force}")).await.expect(1, "revoke the node by its name");
        }
    }
    it.command(&format!("revoke --undo {}", node.name)).await.expect(1, "was not revoked");

    let _approver = it.approver().await;
    is_labelled(cluster, &node).await;
    assert!(it.may_write(&key).await && it.record(&node.id).await.is_none());
    it.command(&format!("revoke {} --evict --force", node.id)).await.expect(0, STOPPED).expect(0, &node.name);
    assert!(!it.may_write(&key).await);

    let recorded = it.launch(1);
    it.join(&recorded).await;
    for sought in [&recorded.name, &recorded.id] {
        it.command(&format!("revoke --undo {sought}")).await.expect(1, "was not revoked");
    }
}

#[tokio::test]
async fn an_eviction_that_is_interrupted_has_stored_what_the_node_could_read() {
    let Some(it) = Setting::with_policies(Options::default(), &[]).await else { return };
    let (cluster, front) = (&it.cluster, Front::with(&it.cluster, &it.cluster.admin_kubeconfig).await);
    cluster.add_node("taken", json!({})).await;
    cluster.apply(&pod("pay", "taken").to_string()).await;
    let evict = || Process::spawn(it.admin().args(["revoke", "taken", "--evict", "--kubeconfig", &front.kubeconfig]));
    front.refuse("POST", "/configmaps", 403);
    evict().finish().await.expect(1, "store which Secrets");
    cluster.kubectl_ok("get node/taken pod/pay").await;

    front.delay("DELETE", "/nodes/taken");
    let interrupted = evict();
    front.has_delayed().await;
    drop(interrupted);
    cluster.kubectl_ok("delete node/taken pod/pay --force").await;
    for line in ["revoke taken --evict", "revoke --list", "revoke --list -o json"] {
        it.command(line).await.expect(0, "kube-system/pay-env").expect(0, "kube-system/lab-kube-approver");
    }
    it.command("revoke --undo taken").await.expect(0, "is restored");
    assert!(!cluster.kubectl_ok("get configmaps").await.contains("exposed"));
}
