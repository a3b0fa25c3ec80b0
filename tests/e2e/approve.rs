//! `approve --node`.

use approver_aws::testing::bootstrap_by;
use approver_core::csr::State;
use approver_core::testing::Csr;
use kube::ResourceExt;
use lab::aws::{Aws, Fault, Instance};
use lab::{Cluster, Process, binary};

fn approve(cluster: &Cluster, aws: &Aws, node: &str, flags: &[&str]) -> Process {
    let mut command = binary(&aws.url);
    command.env("KUBECONFIG", &cluster.admin_kubeconfig);
    Process::spawn(command.args(["approve", "--allowed-asgs=workers", "--node", node]).args(flags))
}

#[tokio::test]
async fn it_waits_through_faults_and_lookalikes_for_its_own_node() {
    let (mut cluster, aws) = tokio::join!(Cluster::start(), Aws::start(0));
    for n in [1, 10] {
        aws.put(Instance { tags: vec![("Name".into(), format!("node-{n}"))], ..Instance::worker(n) });
    }
    let (own, other, by_tag) = (Instance::worker(1).id, Instance::worker(10).id, "--node-name-tag=Name");
    let others = cluster
        .file_all([bootstrap_by(&other, "node-10"), bootstrap_by(&other, "node-1"), Csr::bootstrap("node-1")])
        .await;
    cluster.kubectl_ok(&format!("certificate approve {}", others[2])).await;
    cluster.issued(&others[2]).await;
    approve(&cluster, &aws, "node-1", &[by_tag, "--timeout=5s"]).finish().await.expect(3, "RequesterNotProven");

    aws.set_fault(Some(Fault::ServerError));
    let waiting = approve(&cluster, &aws, "node-1", &[by_tag]);
    waiting.says("Unavailable").await;
    cluster.start_apiserver().await;
    let name = cluster.file(bootstrap_by(&own, "node-1")).await;
    waiting.says(&format!("\"{name}\" is Pending, and our verdict is hold Unavailable")).await;
    aws.set_fault(None);

    waiting.finish().await.expect(0, &format!("node-1 has its certificate, from \"{name}\""));
    assert_eq!(cluster.state(&name).await, State::Issued);
    assert_eq!([cluster.state(&others[0]).await, cluster.state(&others[1]).await], [State::Pending; 2]);

    cluster.add_node("node-1", Cluster::readiness(true)).await;
    approve(&cluster, &aws, "node-1", &[by_tag]).finish().await.expect(0, "has its certificate");
    cluster.csrs().delete(&name, &Default::default()).await.unwrap();
    approve(&cluster, &aws, "node-1", &[by_tag]).finish().await.expect(0, "has joined already");
    approve(&cluster, &aws, "node-1", &["--kubeconfig", &cluster.kubeconfig(cluster.port, "wrong")])
        .finish()
        .await
        .expect(1, "Unauthorized");
}

#[tokio::test]
async fn it_replaces_only_a_denied_node_csr_that_passes_and_only_once() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(4));
    let [sticky, rotating, impostor, again] = [0, 1, 2, 3].map(Instance::worker);
    let names = cluster
        .file_all([
            sticky.bootstrap().named("node-csr-sticky"),
            rotating.bootstrap().named("csr-rotating"),
            Csr::bootstrap(&impostor.name).named("node-csr-impostor"),
            again.bootstrap().named("node-csr-again").annotation("kube-approver.io/original-requester", "x"),
        ])
        .await;
    cluster.kubectl_ok(&format!("certificate deny {}", names.join(" "))).await;
    let (replace, denied) = ("--replace-denied", cluster.csrs().get(&names[0]).await.unwrap());

    approve(&cluster, &aws, &sticky.name, &[]).finish().await.expect(1, "--replace-denied would create it again");
    approve(&cluster, &aws, &sticky.name, &[replace]).finish().await.expect(0, "has its certificate");
    let copy = cluster.issued(&names[0]).await;
    assert_eq!((&copy.spec.request, copy.uid() == denied.uid()), (&denied.spec.request, false));
    assert_eq!(copy.annotations()["kube-approver.io/original-requester"], "system:bootstrap:abcdef");
    approve(&cluster, &aws, &sticky.name, &[replace]).finish().await.expect(0, "has its certificate");

    approve(&cluster, &aws, &impostor.name, &[replace, "--timeout=5s"]).finish().await.expect(3, "RequesterNotProven");
    approve(&cluster, &aws, &again.name, &[replace]).finish().await.expect(1, "will not be replaced");

    let waiting = approve(&cluster, &aws, &rotating.name, &[replace]);
    waiting.says("its kubelet will file another").await;
    let next = cluster.file(rotating.bootstrap()).await;
    waiting.finish().await.expect(0, &next);
    for name in &names[1..] {
        assert_eq!(cluster.state(name).await, State::Denied);
    }
}

#[tokio::test]
async fn a_leftover_request_does_not_keep_it_from_a_joined_node_and_a_successors_does() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let (joined, successor) = (Instance::worker(0), Instance::worker(1));
    for node in [&joined, &successor] {
        cluster.add_node(&node.name, Cluster::readiness(true)).await;
    }
    aws.put(Instance { launched: jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2), ..successor.clone() });
    let names = cluster.file_all([&joined, &successor].map(Instance::bootstrap)).await;
    approve(&cluster, &aws, &joined.name, &[]).finish().await.expect(0, "has joined already");
    assert_eq!(cluster.state(&names[0]).await, State::Pending);

    let waiting = approve(&cluster, &aws, &successor.name, &[]);
    waiting.says("NodeExists").await;
    cluster.patch_node(&successor.name, Cluster::readiness(false)).await;
    waiting.finish().await.expect(0, "has its certificate");
    assert_eq!(cluster.events(&names[1]).await.pop().unwrap().reason.unwrap(), "AutoApproved");
}

#[tokio::test]
async fn a_request_from_an_earlier_try_does_not_keep_it_waiting_for_the_node_to_be_ready() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let (node, flags) = (Instance::worker(0), ["--allow-shared-token", "--timeout=10s"]);
    let tries = cluster.file_all([Csr::bootstrap(&node.name), Csr::bootstrap(&node.name)]).await;
    cluster.kubectl_ok(&format!("certificate approve {}", tries[1])).await;
    cluster.issued(&tries[1]).await;
    // Objects are dated to the second.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    cluster.add_node(&node.name, Cluster::readiness(false)).await;
    let through = format!("has its certificate, from \"{}\"", tries[1]);
    approve(&cluster, &aws, &node.name, &flags).finish().await.expect(0, &through);
    assert_eq!(cluster.state(&tries[0]).await, State::Pending);

    // One that is newer than the Node may be from the same machine, rebuilt.
    let rebuilt = cluster.file(Csr::bootstrap(&node.name)).await;
    let held = format!("\"{rebuilt}\" is Pending, and our verdict is hold NodeExists");
    approve(&cluster, &aws, &node.name, &flags).finish().await.expect(3, &held);
}

#[tokio::test]
async fn it_goes_on_to_the_serving_certificate_and_says_that_a_command_did_it() {
    let (cluster, aws) = tokio::join!(Cluster::start(), Aws::start(1));
    let node = Instance::worker(0);
    let names = cluster.file_all([Csr::bootstrap(&node.name), Csr::serving(&node.name, ["10.9.9.9"])]).await;
    let flags = ["--allow-shared-token", "--serving"];
    approve(&cluster, &aws, &node.name, &["--serving", "--signers=client"]).finish().await.expect(2, "--serving");

    let waiting = approve(&cluster, &aws, &node.name, &flags);
    waiting.says("SanNotOwned").await;
    let serving = cluster.file(node.serving()).await;
    waiting.finish().await.expect(0, &format!("has its serving certificate, from \"{serving}\""));
    assert_eq!(cluster.state(&names[1]).await, State::Pending);
    for name in [&names[0], &serving] {
        for message in [cluster.fate(name).await.1, cluster.events(name).await.pop().unwrap().message.unwrap()] {
            assert!(message.contains("approved by a command run as \"admin\""), "{message}");
        }
    }
}
