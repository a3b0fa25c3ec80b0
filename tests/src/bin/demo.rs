//! Honest nodes and impostors ask a real control plane for certificates. See `scripts/demo`.

use std::process::ExitCode;

use approver_aws::Attestation;
use approver_aws::testing::bootstrap_by;
use approver_core::csr::CertificateSigningRequest;
use approver_core::testing::Csr;
use clap::Parser;
use kube::ResourceExt;
use lab::aws::{Instance, Metadata, Sts};
use lab::machines::{Machine, Management, Provider};
use lab::{Cluster, Moto, Output, Process, Replica, binary};
use serde_json::json;

/// Shows who gets a certificate, and why.
#[derive(Parser)]
#[command(name = "scripts/demo")]
struct Args {
    /// Leave the cluster up until Ctrl-C, and print its kubeconfig
    #[arg(long)]
    keep: bool,
}

struct Row {
    who: &'static str,
    wants: &'static str,
    fate: String,
    why: String,
    is_honest: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    tokio::select! {
        code = demo(args.keep) => code,
        _ = tokio::signal::ctrl_c() => ExitCode::from(130),
    }
}

async fn demo(keep: bool) -> ExitCode {
    eprintln!("Starting etcd, kube-apiserver, kube-controller-manager and moto on loopback...");
    let (cluster, aws, sts) = tokio::join!(Cluster::start(), Moto::start(), Sts::start());
    eprintln!("Launching the Auto Scaling groups `workers` and `batch`...");
    let (workers, batch) = (aws.launch_group("workers", 6).await, aws.launch_group("batch", 1).await);
    eprintln!("Starting kube-approver run --allowed-asgs workers...");
    cluster.shut_the_gate().await;
    let _approver = Replica::attesting(&cluster, &aws.url, &sts.url, &["--ignore-nodes=prod-*"]).await;

    let mut rows = play(&cluster, &sts, &workers[..3], &batch[0]).await;
    if cluster.has_fingerprints().await {
        rows.extend(reuse_an_address(&cluster, &aws, &workers[3]).await);
    }
    if cluster.minor().await >= 30 {
        rows.push(outlive(&cluster, &aws, &workers[5]).await);
        rows.push(revoke(&cluster, &aws, &workers[4]).await);
    }
    rows.extend(under_cluster_api(&cluster, &aws).await);
    print(&rows);
    if let Some(row) =
        rows.iter().find(|row| row.is_honest != (row.fate.starts_with("Issued") || row.fate == "Allowed"))
    {
        eprintln!("That is wrong: {} asked for {}, and it is {}.", row.who, row.wants, row.fate);
        return ExitCode::FAILURE;
    }
    if keep {
        println!("\nThe cluster stays up until Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", cluster.admin_kubeconfig);
        println!("  {} get csr", lab::tool("kubectl").get_program().display());
        println!("\nAWS is at {}, in us-east-1, and takes any keys.", aws.url);
        std::future::pending::<()>().await;
    }
    ExitCode::SUCCESS
}

async fn play(cluster: &Cluster, sts: &Sts, workers: &[Instance], outsider: &Instance) -> Vec<Row> {
    let [node, neighbour, joiner] = workers else { unreachable!() };
    let mut rows = Vec::new();
    let mut ask = async |is_honest, who, wants, csr| {
        let (fate, why) = cluster.fate(&cluster.file(csr).await).await;
        rows.push(Row { who, wants, fate, why, is_honest });
    };

    ask(true, "a new worker", "to join", node.bootstrap()).await;
    cluster.add_node(&node.name, Cluster::readiness(true)).await;
    ask(true, "that worker", "a serving certificate", node.serving()).await;
    ask(true, "that worker", "to renew", Csr::renewal(&node.name)).await;

    let attested = join(cluster, sts, joiner).await;
    let proof = attested.annotations()[Attestation::ANNOTATION].clone();
    let copied = Csr::bootstrap(&joiner.name).annotation(Attestation::ANNOTATION, &proof);

    let (rogue, thief) = ("that worker, taken over", "a shared token's thief");
    for (who, wants, csr) in [
        (rogue, "a neighbour's address", Csr::serving(&node.name, [&node.ip, &neighbour.ip])),
        (rogue, "the API server's name", Csr::serving(&node.name, ["kubernetes.default.svc"])),
        (rogue, "a neighbour's identity", bootstrap_by(&node.id, &neighbour.name)),
        (rogue, "a second identity", bootstrap_by(&node.id, &node.id)),
        ("an instance of `batch`", "to join", outsider.bootstrap()),
        (thief, "to join as a worker", Csr::bootstrap(&neighbour.name)),
        (thief, "a made-up name", Csr::bootstrap("ip-192-0-2-1.ec2.internal")),
        (thief, "a wildcard", Csr::bootstrap("*")),
        (thief, "to reuse a node's proof", copied),
    ] {
        ask(false, who, wants, csr).await;
    }

    let (fate, why) = cluster.fate(&attested.name_any()).await;
    rows.insert(
        0,
        Row { who: "a worker running `join`", wants: "to join, by shared token", fate, why, is_honest: true },
    );
    rows
}

/// A worker joins and is terminated, and its key keeps its Node Ready.
async fn reuse_an_address(cluster: &Cluster, aws: &Moto, dead: &Instance) -> [Row; 2] {
    let stolen = cluster.join(dead.bootstrap()).await;
    let successor = aws.replace("workers", dead).await;
    let (fate, why) = cluster.fate(&cluster.file(successor.bootstrap()).await).await;
    let joins = Row { who: "a dead worker's successor", wants: "to join, on the same IP", fate, why, is_honest: true };
    let (fate, why) = cluster.fate(&stolen.renew().await.name).await;
    [joins, Row { who: "the dead worker's key", wants: "to renew as that one", fate, why, is_honest: false }]
}

/// A worker gets its certificate and is terminated, and its key then tries to register.
async fn outlive(cluster: &Cluster, aws: &Moto, dead: &Instance) -> Row {
    let stolen = cluster.ask_to_join(dead.bootstrap()).await.collect(cluster).await;
    eprintln!("Terminating {}, and waiting for the approver to notice...", dead.id);
    aws.terminate("workers", dead).await;
    cluster.ticket_is(&dead.name, false).await;
    refused("a terminated worker's key", "to register a Node", "NoTicket", &stolen.register(cluster).await)
}

/// The row for a write that an admission policy should refuse.
fn refused(who: &'static str, wants: &'static str, reason: &str, tried: &Output) -> Row {
    let (fate, why) = match tried.stderr.lines().find_map(|line| line.split_once("denied request: ")) {
        Some((_, why)) => (format!("Refused {reason}"), why),
        None => ("Allowed".to_owned(), &*tried.stdout),
    };
    Row { who, wants, fate, why: format!("the API server says that {why}"), is_honest: false }
}

/// A worker joins, and is revoked. Its thief changes the certificate's fingerprint, and tries to lift the cordon.
async fn revoke(cluster: &Cluster, aws: &Moto, node: &Instance) -> Row {
    let stolen = cluster.join(node.bootstrap()).await.encoded_anew(cluster).remove(0);
    eprintln!("Running kube-approver revoke {}...", node.name);
    let mut command = binary(&aws.url);
    Process::run(command.args(["revoke", &node.name, "--kubeconfig", &cluster.admin_kubeconfig])).await.expect(0, "");
    let tried = stolen.kubectl(cluster, &format!("uncordon {}", node.name)).await;
    refused("a revoked worker's key", "to write, encoded anew", "Revoked", &tried)
}

/// Two Machines on vSphere, of which one reports the other's address as its own too.
async fn under_cluster_api(cluster: &Cluster, aws: &Moto) -> [Row; 2] {
    eprintln!("Starting kube-approver run --cloud cluster-api beside it...");
    let [mut machine, neighbour] = [0, 1].map(|n| Machine::new(Provider::Vsphere, n));
    machine.addresses.extend(neighbour.addresses.clone());
    Management::with(cluster, &[&machine, &neighbour]).await;
    let section = json!({"namespace": "fleet", "cluster": "prod", "allow": [{"machineDeployment": "md-0"}]});
    let config = cluster.scratch.write(
        "machines.yaml",
        json!({"cloud": "cluster-api", "ignoreNodes": ["ip-*", "i-*"], "clusterApi": section}).to_string(),
    );
    let mut command = binary(&aws.url);
    let _approver =
        Replica::spawn(command.args(["run", "--config", &config, "--kubeconfig", &cluster.admin_kubeconfig]))
            .ready()
            .await;
    let (fate, why) = cluster.fate(&cluster.file(machine.bootstrap_as(&machine.node)).await).await;
    let joins = Row { who: "a Cluster API Machine", wants: "to join, by its own token", fate, why, is_honest: true };
    let (fate, why) = cluster.fate(&cluster.file(Csr::serving(&machine.node, &machine.addresses)).await).await;
    [joins, Row { who: "that Machine, lying", wants: "a neighbour's address", fate, why, is_honest: false }]
}

/// Runs `kube-approver join` as if on `node`, with a real shared token, and returns its CSR.
async fn join(cluster: &Cluster, sts: &Sts, node: &Instance) -> CertificateSigningRequest {
    let metadata = Metadata::start(&node.name, &sts.instance_session(&node.id)).await;
    let kubeconfig = cluster.kubeconfig(cluster.port, &cluster.bootstrap_token(None).await);
    let mut command = binary(&sts.url);
    command.args([
        "join",
        "--cluster-id=lab",
        "--bootstrap-kubeconfig",
        &kubeconfig,
        "--cert-dir",
        &cluster.scratch.path("pki"),
    ]);
    Process::run(metadata.serve_to(&mut command)).await.expect(0, "has its certificate");
    let mut csrs = cluster.all_csrs().await.into_iter();
    csrs.find(|csr| csr.name_any().starts_with("join-")).unwrap()
}

fn print(rows: &[Row]) {
    println!("\n{:<26}{:<26}{:<9}REASON", "WHO", "ASKS FOR", "GETS");
    for row in rows {
        let (state, reason) = row.fate.split_once(' ').unwrap_or_default();
        println!("{:<26}{:<26}{state:<9}{reason}", row.who, row.wants);
    }
    println!("\nWhy, in the approver's words:");
    for row in rows {
        println!("- {}: {}", row.fate, row.why.trim_start_matches("kube-approver: "));
    }
}
