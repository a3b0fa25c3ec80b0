//! The gate: `exclusive`, and the gauge and the finding that say whether it is shut.

use approver_core::csr::State;
use approver_core::gate::Gate;
use approver_core::testing::Csr;
use lab::aws::Instance;
use lab::{Cluster, Options, Output, Process, Replica, eventually};
use serde_json::{Value, json};

use crate::ISSUED;
use crate::chart::{WORKERS, install, render};
use crate::setting::{NO_RECORDS, Setting};

const EXCLUSIVE: &str = "exclusive=true";
const POLICY: &str = "validatingadmissionpolicy kube-approver-exclusive";
const BINDING: &str = "validatingadmissionpolicybinding kube-approver-exclusive";

pub(crate) async fn restore_bindings(cluster: &Cluster) {
    cluster.let_built_in_approve("to-join").await;
    let role = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient";
    cluster.kubectl_ok(&format!("create clusterrolebinding to-renew --clusterrole {role} --group system:nodes")).await;
}

/// Waits until the built-in approver has tried to approve a request, and sees that it is still pending.
pub(crate) async fn is_refused(cluster: &Cluster, built_in: &Process, name: &str) {
    let is_refusal = |line: &str| line.contains(name) && line.contains("kube-approver-exclusive");
    eventually("its refusal", async || built_in.stderr().lines().any(is_refusal).then_some(())).await;
    assert_eq!(cluster.state(name).await, State::Pending);
}

async fn is_open(cluster: &Cluster) -> bool {
    Gate::read(&cluster.admin).await.unwrap().is_open()
}

/// A pod of the control plane, as if `node` had mirrored it.
fn static_pod(node: &str, component: &str, flags: &[&str]) -> Value {
    let labels = json!({"component": component});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": format!("{component}-{node}"), "namespace": "kube-system", "labels": labels},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": component, "command": flags}]},
    })
}

/// Makes `node` one of the control plane, and runs that pod on it.
pub(crate) async fn run_on_control_plane(cluster: &Cluster, node: &str, component: &str, flags: &[&str]) {
    let labels = json!({"node-role.kubernetes.io/control-plane": ""});
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": node, "labels": labels}},
        static_pod(node, component, flags),
    ]});
    cluster.kubectl_ok(&format!("delete pod {component}-{node} --force --ignore-not-found")).await;
    cluster.apply(&objects.to_string()).await;
}

#[tokio::test]
async fn exclusive_refuses_the_real_built_in_approver_on_any_credential_and_nobody_else() {
    let Some(it) = Setting::with_policies(Options::default(), &[NO_RECORDS]).await else { return };
    let (cluster, victim, stranger) = (&it.cluster, Instance::worker(1), Instance::worker(2));
    let (approver, honest) = (it.approver().await, it.launch(0));
    it.aws.put(victim.clone());
    restore_bindings(cluster).await;
    let renewal = Csr::renewal(&stranger.name).by(&format!("system:node:{}", stranger.name), ["system:nodes"]);
    let stolen = cluster.file_all([Csr::bootstrap(&victim.name), renewal]).await;

    // As the admin it shows only by its words, and as its service account by its name too.
    for credentials in ["false", "true"] {
        let mut manager = cluster.controller_manager("csrapproving");
        let built_in =
            Process::spawn(manager.args(["-v=4", &format!("--use-service-account-credentials={credentials}")]));
        for name in &stolen {
            is_refused(cluster, &built_in, name).await;
        }
        let (fate, message) = cluster.fate(&cluster.file(honest.bootstrap()).await).await;
        assert!(fate == ISSUED && message.starts_with("kube-approver: "), "{fate}: {message}");
    }
    cluster.kubectl_ok("create clusterrolebinding wide --clusterrole cluster-admin --group wide").await;
    for user in ["system:kube-controller-manager", "system:serviceaccount:kube-system:certificate-controller"] {
        let approve = |name: &str| format!("certificate approve {name} --as {user} --as-group wide");
        cluster.kubectl(&approve(&stolen[0])).await.expect(1, "kube-approver decides");
        cluster.kubectl_ok(&approve(&cluster.file(stranger.serving()).await)).await;
    }
    it.approve_by_hand(&cluster.file(Csr::bootstrap("by-a-person")).await).await;

    approver.metric_reaches("gate_open", 0).await;
    it.command("doctor").await.expect(0, "kube-approver-exclusive refuses the built-in approver");
    cluster.add_node("rack-1", json!({})).await;
    it.command("doctor --ignore-nodes rack-*").await.expect(1, "rack-1").expect(1, "will not renew it");
    it.command("doctor --signers serving").await.expect(1, "delete the ValidatingAdmissionPolicy");

    // The control, and the reason that a roll-back deletes the held requests first.
    install(cluster, &[WORKERS, "exclusive=false"]).await;
    let _built_in = Process::spawn(&mut cluster.controller_manager("csrapproving"));
    for name in &stolen {
        cluster.issued(name).await;
    }
    approver.metric_reaches("gate_open", 1).await;
    approver.says("the gate is open").await;
}

#[tokio::test]
async fn a_policy_that_is_weakened_in_any_way_does_not_count() {
    let Some(it) = Setting::with_policies(Options { no_signer: true, ..Default::default() }, &[EXCLUSIVE]).await else {
        return;
    };
    let cluster = &it.cluster;
    restore_bindings(cluster).await;
    let whole = render(&[WORKERS, EXCLUSIVE]).await.stdout;
    let whole = Vec::from_iter(whole.split("---").filter(|it| it.contains("templates/exclusive.yaml"))).join("---");
    let nothing = json!({"matchLabels": {"no": "such"}});
    let approvals = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"]}]);
    let parameter = json!({"name": "x", "parameterNotFoundAction": "Allow"});
    for (object, path, value) in [
        (POLICY, "validations/0/expression", json!("true")),
        (POLICY, "matchConditions/-", json!({"name": "never", "expression": "false"})),
        (POLICY, "failurePolicy", json!("Ignore")),
        (POLICY, "matchConstraints/objectSelector", nothing.clone()),
        (POLICY, "matchConstraints/excludeResourceRules", approvals),
        (POLICY, "matchConstraints/resourceRules/0/operations", json!(["CREATE"])),
        (BINDING, "validationActions", json!(["Audit"])),
        (BINDING, "policyName", json!("another")),
        (BINDING, "matchResources", json!({"objectSelector": nothing})),
        (BINDING, "paramRef", parameter),
    ] {
        assert!(!is_open(cluster).await);
        let patch = json!([{"op": "add", "path": format!("/spec/{path}"), "value": value}]);
        cluster.kubectl_ok(&format!("patch {object} --type json -p {patch}")).await;
        assert!(is_open(cluster).await, "{path}");
        cluster.kubectl_ok(&format!("delete {object}")).await;
        assert!(is_open(cluster).await, "{object}");
        cluster.apply(&whole).await;
    }
    let disabled = ["--disable-admission-plugins=ServiceAccount,ValidatingAdmissionPolicy"];
    run_on_control_plane(cluster, "first", "kube-apiserver", &disabled).await;
    it.command("doctor").await.expect(1, "disables its admission plugin").expect(1, "\"to-join\" grants nodeclient");
}

#[tokio::test]
async fn only_the_control_plane_shows_it_switched_off_and_the_gauge_is_absent_where_it_would_mislead() {
    let it = Setting::bare(Options::default()).await;
    let (cluster, manager) = (&it.cluster, "kube-controller-manager");
    let gauge = async |flags: &[&str], said: &str| {
        let approver = Replica::start(cluster, &it.aws.url, flags).await;
        approver.says(said).await;
        approver.samples("gate_open").await
    };
    assert_eq!(gauge(&[], "the gate is shut").await, Some(0.0), "the bindings are deleted");
    restore_bindings(cluster).await;
    for flag in ["--dry-run", "--signers=serving"] {
        assert_eq!(gauge(&[flag], "starting").await, None);
    }

    let worker = lab::NodeKey::of_cluster(cluster, "worker");
    cluster.add_node("worker", json!({})).await;
    let uid = cluster.kubectl_ok("get node worker -o jsonpath={.metadata.uid}").await;
    let mut forged = static_pod("worker", manager, &["--controllers=-csrapproving"]);
    forged["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "x"});
    forged["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Node", "name": "worker", "uid": uid, "controller": true}]);
    let file = cluster.scratch.write("pod.json", forged.to_string());
    worker.kubectl(cluster, &format!("create --validate=false -f {file}")).await.expect(0, "created");
    worker.kubectl(cluster, "label node worker node-role.kubernetes.io/control-plane=").await.expect(1, "not allowed");
    assert_eq!(gauge(&[], "the gate is open").await, Some(1.0));

    for (flags, is_on) in [
        (&[][..], true),
        (&["--controllers=*,tokencleaner"], true),
        (&["--controllers=csrapproving", "--controllers=-csrapproving"], true),
        (&["--controllers-of-ours=-csrapproving"], true),
        (&["--controllers=csrsigning"], false),
        (&["--controllers", "*,-certificatesigningrequest-approving-controller"], false),
        (&["--controllers=*,-csrapproving"], false),
    ] {
        run_on_control_plane(cluster, "first", manager, flags).await;
        assert_eq!(is_open(cluster).await, is_on, "{flags:?}");
    }
    assert_eq!(gauge(&[], "the gate is shut").await, Some(0.0));
    run_on_control_plane(cluster, "second", "kube-scheduler", &[]).await;
    assert!(is_open(cluster).await, "nothing shows the second one's flags");
    run_on_control_plane(cluster, "second", manager, &[]).await;
    assert!(is_open(cluster).await);

    // As after an upgrade of the image alone.
    cluster.kubectl_ok("delete rolebinding kube-approver-gate").await;
    let _approver = Replica::start(cluster, &it.aws.url, &[]).await;
    assert_eq!(gauge(&[], "not known whether the gate is shut").await, None);
    assert_eq!(cluster.ask(it.launch(0).bootstrap()).await, ISSUED);
}

#[tokio::test]
async fn the_chart_is_exclusive_except_where_nothing_would_serve_the_nodes() {
    let has_gate = |rendered: Output| rendered.expect(0, "").stdout.contains("kind: ValidatingAdmissionPolicy");
    render(&[WORKERS]).await.expect(0, "Prune=confirm,Delete=confirm");
    assert!(has_gate(render(&[WORKERS]).await) && !has_gate(render(&[WORKERS, "exclusive=false"]).await));
    for (value, cause) in [
        ("dryRun=true", "dryRun"),
        ("config.signers=serving", "signers: serving"),
        ("profile=eks", "signers: serving"),
        ("config.cloud=none", "cloud: none"),
        ("extraArgs={--dry-run}", "--dry-run in extraArgs"),
        ("extraArgs={--signers,serving}", "--signers in extraArgs"),
        ("extraArgs={--kubeconfig=/other}", "--kubeconfig=/other in extraArgs"),
        ("extraEnv[0].name=KUBECONFIG", "KUBECONFIG in extraEnv"),
        ("extraEnv[0].name=KUBE_APPROVER_DRY_RUN", "KUBE_APPROVER_DRY_RUN in extraEnv"),
    ] {
        render(&[WORKERS, EXCLUSIVE, value]).await.expect(1, &format!("cannot go with {cause}"));
        assert!(!has_gate(render(&[WORKERS, value]).await), "{value}");
    }
    for (version, code, said) in
        [("1.29.4", 1, "needs Kubernetes 1.30"), ("1.30.0-eks-a737599", 0, "kube-approver-exclusive")]
    {
        let verb = ["template", "--kube-version", version];
        crate::chart::helm(&verb, &[WORKERS, EXCLUSIVE]).await.expect(code, said);
        assert_eq!(has_gate(crate::chart::helm(&verb, &[WORKERS]).await), code == 0);
    }
}

#[tokio::test]
async fn the_built_in_approver_may_renew_an_ignored_node_and_nothing_else() {
    let ignored =
        [r"config.ignoreNodes[0]=rack.a-*", r"config.ignoreNodes[1]=b{1\,2}[!x]?", r"config.ignoreNodes[2]=c|.*"];
    let Some(it) = Setting::with_policies(Options::default(), &ignored).await else { return };
    let (cluster, approver, built_in) = (&it.cluster, it.approver().await, it.built_in().await);
    let renewal = |node: &str, by: &str, group: &str| Csr::renewal(node).by(by, ["system:nodes", group]);
    let own = |node: &str| renewal(node, &format!("system:node:{node}"), "others");
    for node in ["rack.a-1", "b2yz"] {
        let (fate, message) = cluster.fate(&cluster.file(own(node)).await).await;
        assert!(fate == ISSUED && message.contains("SubjectAccessReview"), "{fate}: {message}");
    }
    let victim = it.launch(0).name;
    for csr in [
        own("rackxa-1"),
        own("my-rack.a-1"),
        own("b2xz"),
        own("b2yzz"),
        own("c"),
        Csr::bootstrap("rack.a-1"),
        renewal("rack.a-1", "system:node:rack.a-1", "system:bootstrappers"),
        renewal(&victim, "system:bootstrap:rack.a-1", "system:bootstrappers"),
    ] {
        let name = cluster.file(csr).await;
        is_refused(cluster, &built_in, &name).await;
    }

    approver.metric_reaches("gate_open", 0).await;
    cluster.add_node("rack.a-1", json!({})).await;
    it.command("doctor").await.expect(0, "only the built-in approver will renew it");
    it.command("doctor --ignore-nodes other").await.expect(1, "which is not ignored");
}
