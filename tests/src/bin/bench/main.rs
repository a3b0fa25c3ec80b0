//! The benchmark. See `scripts/bench` and `docs/performance.md`.

mod accounts;
mod arrivals;
mod backlog;
mod contender;
mod fleet;
mod machines;
mod no_cloud;
mod plot;
mod race;
mod recording;
mod report;
mod revoking;
mod tickets;
mod verifying;

use std::cell::Cell;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use lab::aws::{Aws, Instance};
use lab::{Cluster, Replica};

use crate::contender::{Approvals, Contender, VERDICTS_ONLY};
use crate::report::{ALONE, Report, median};

const AWS_LATENCY: Duration = Duration::from_millis(50);

/// Measures kube-approver against its targets. LAB_BINARY is the absolute path of another binary to measure.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Args {
    /// The parts to run [default: all]
    parts: Vec<Part>,

    /// How often each contender clears each backlog; the median and the range are reported
    #[arg(long, default_value = "5")]
    rounds: std::num::NonZeroUsize,

    /// Write a plot of the backlogs to this SVG file
    #[arg(long)]
    plot: Option<std::path::PathBuf>,

    /// Be the floor, with this kubeconfig
    #[arg(long, hide = true)]
    floor: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// 20 nodes a second, each listed by EC2 5 s after its CSR, with the default settings and a signer
    ScaleUp,
    /// 1,000 held CSRs become fine at once
    Recovery,
    /// Honest nodes during 30 junk CSRs a second
    Flood,
    /// 300 held CSRs, after their first minute
    OldHolds,
    /// A backlog of 1,000
    Small,
    /// A backlog of 10,000, with 10,000 Nodes
    Large,
    /// A backlog of 1,000 with the addresses, tags and Nodes of a real cluster
    RealWeight,
    /// A backlog of 3,000, for 750 addresses each
    Addresses,
    /// Start-up with 600 pending CSRs of 1.4 MB
    Oversized,
    /// One CSR on an idle cluster
    Idle,
    /// An honest node behind 3,000 held CSRs
    Held,
    /// 50,000 finished CSRs
    Finished,
    /// The leader is killed
    Failover,
    /// A backlog of 3,000, with records and without, until approved and until issued
    RecordedBacklog,
    /// 10,000 records
    Records,
    /// A node's writes with 500 names revoked, and with one
    Revoked,
    /// The scale-up over 20 accounts, of which one hangs
    Accounts,
    /// A backlog of 10,000 with Cluster API, and held requests whose addresses get listed
    Machines,
    /// 200 Clusters of 50 Machines, at rest and while a quarter of them hang and one is flooded
    Fleet,
    /// 10,000 Nodes that are verified, at rest and in a scale-up
    VerifiedNodes,
    /// The scale-up with tickets and without; 10,000 Nodes at rest; the time until a dead Node is tainted
    Tickets,
    /// A backlog of 10,000 with `cloud: none`, and its memory as the Nodes grow in number
    NoCloud,
}

#[tokio::main]
async fn main() {
    let args = Args::parse();
    if let Some(kubeconfig) = &args.floor {
        return contender::floor(kubeconfig).await;
    }
    let (mut report, mut curves) = (Report::default(), Vec::new());
    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        let (cluster, aws) = tokio::join!(Cluster::without_signer(), Aws::start(10_000));
        aws.cloud().latency = AWS_LATENCY;
        let mut bench = Bench { cluster, aws, rounds: args.rounds.get(), report: &mut report, refused: Cell::new(0) };
        match part {
            Part::ScaleUp => bench.scale_up().await,
            Part::Recovery => bench.recovery().await,
            Part::Flood => bench.flood().await,
            Part::OldHolds => bench.old_holds().await,
            Part::Small => curves.push(bench.light(1_000, 0, 1.10, 44.0, 40.0).await),
            Part::Large => curves.push(bench.light(10_000, 10_000, 1.15, 300.0, 72.0).await),
            Part::RealWeight => bench.real_weight().await,
            Part::Addresses => bench.addresses().await,
            Part::Oversized => bench.oversized().await,
            Part::Idle => bench.idle().await,
            Part::Held => bench.held().await,
            Part::Finished => bench.finished().await,
            Part::Failover => bench.failover().await,
            Part::RecordedBacklog => bench.recorded_backlog().await,
            Part::Records => bench.records().await,
            Part::Revoked => bench.revoked().await,
            Part::Machines => bench.machines().await,
            Part::Fleet => bench.fleet().await,
            Part::VerifiedNodes => bench.verified_nodes().await,
            Part::Tickets => bench.tickets().await,
            Part::NoCloud => bench.no_cloud().await,
            Part::Accounts => bench.accounts().await,
        }
        assert_eq!(bench.aws.cloud().abuses, [""; 0]);
    }
    println!("{report}");
    if let Some(path) = args.plot {
        std::fs::write(path, plot::svg(&curves)).unwrap();
    }
}

struct Bench<'a> {
    cluster: Cluster,
    aws: Aws,
    rounds: usize,
    report: &'a mut Report,
    /// The nodes whose first try to register was refused.
    refused: Cell<u32>,
}

impl Bench<'_> {
    /// One that writes only verdicts.
    async fn approver(&self, flags: &[&str]) -> Replica {
        Replica::start(&self.cluster, &self.aws.url, &[flags, &VERDICTS_ONLY].concat()).await
    }

    /// Seconds from the start of a CSR's filing to the sight of its approval.
    async fn join(&self, worker: u32) -> f64 {
        let csr = Instance::worker(worker).bootstrap();
        let mut approvals = Approvals::watch(&self.cluster).await;
        let start = Instant::now();
        self.cluster.file(csr).await;
        (approvals.next().await.1 - start).as_secs_f64()
    }

    async fn idle(&mut self) {
        let mut medians = Vec::new();
        for (contender, first) in Contender::ALL.into_iter().zip([0, 100, 200]) {
            eprintln!("{contender}: one CSR at a time...");
            let (spawn, mut times) = (contender.prepare(&self.cluster, &self.aws).await, Vec::new());
            let _process = spawn();
            self.join(first).await;
            for worker in first + 1..first + 22 {
                tokio::time::sleep(Duration::from_millis(250)).await;
                times.push(1000.0 * self.join(worker).await);
            }
            medians.push(median(times, |time| *time));
        }
        let target = AWS_LATENCY.as_millis() as f64 + 25.0;
        self.report.add("One CSR on an idle cluster: ms", medians[0], [Some(medians[1]), Some(medians[2])], target);
    }

    async fn failover(&mut self) {
        eprintln!("Killing the leader...");
        let leader = self.approver(&["--leader-election"]).await;
        self.join(0).await;
        let standby = self.approver(&["--leader-election"]).await;
        drop(leader);
        self.report.add("Leader killed: next approval, s", self.join(1).await, ALONE, 20.0);

        let _next = self.approver(&["--leader-election"]).await;
        standby.terminate().await;
        self.report.add("Leader stopped by SIGTERM: next approval, s", self.join(2).await, ALONE, 2.0);
    }
}
