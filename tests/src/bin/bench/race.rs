//! Several contenders clear the same backlog in turn, round after round.

use approver_core::csr::State;

use crate::Bench;
use crate::contender::{Contender, Run};
use crate::report::{ALONE, median};

/// Each contender's runs, in the order of the rounds. The first is the one that is being measured.
pub(crate) struct Race(Vec<(Contender, Vec<Run>)>);

/// The most that a backlog may take.
#[derive(Default)]
pub(crate) struct Targets {
    pub(crate) over_the_floor: Option<f64>,
    pub(crate) first_approval: Option<f64>,
    pub(crate) calls: Option<f64>,
    pub(crate) mib: Option<f64>,
}

impl Race {
    /// One figure of each of a contender's runs.
    pub(crate) fn each(&self, contender: Contender, of: impl Fn(&Run) -> f64) -> Vec<f64> {
        self.0.iter().filter(|(own, _)| *own == contender).flat_map(|(_, runs)| runs).map(of).collect()
    }

    /// Within each round, as the machine's speed drifts between rounds.
    pub(crate) fn ratios(&self, contender: Contender, peer: Contender) -> Vec<f64> {
        let [own, peers] = [contender, peer].map(|it| self.each(it, Run::seconds));
        own.into_iter().zip(peers).map(|(own, peers)| own / peers).collect()
    }

    pub(crate) fn into_medians(self) -> Vec<(Contender, Run)> {
        self.0.into_iter().map(|(contender, runs)| (contender, median(runs, Run::seconds))).collect()
    }
}

impl Bench<'_> {
    /// Each run starts on a copy of the same etcd data, and each round with another contender. The built-in approver
    /// is far from the others, and runs only once.
    pub(crate) async fn race(&mut self, contenders: &[Contender], backlog: usize, until: State) -> Race {
        let mut race = Race(contenders.iter().map(|&it| (it, Vec::new())).collect());
        for round in 0..self.rounds {
            let mut order = Vec::from_iter(race.0.iter_mut().filter(|(it, _)| round == 0 || *it != Contender::BuiltIn));
            let first = round % order.len();
            order.rotate_left(first);
            for (contender, runs) in order {
                self.cluster.rewind("backlog").await;
                let _signer = (until == State::Issued).then(|| self.signer());
                let run = contender.clear(&self.cluster, &self.aws, backlog, until).await;
                eprintln!("{contender}: {run}");
                runs.push(run);
            }
        }
        race
    }

    pub(crate) fn report_race(&mut self, work: &str, race: &Race, targets: &Targets) {
        let (ours, peers) = (race.0[0].0, [Contender::BuiltIn, Contender::Floor]);
        let middle = |values: Vec<f64>| (!values.is_empty()).then(|| median(values, |it| *it));
        let mut add = |what: &str, of: fn(&Run) -> f64, peers: [Option<Contender>; 2], target: Option<f64>| {
            let peers = peers.map(|peer| middle(race.each(peer?, of)));
            self.report.add_rounds(&format!("{work}: {what}"), &race.each(ours, of), peers, target);
        };
        let beside_peers = peers.map(Some);
        add("time, s", Run::seconds, beside_peers, middle(race.each(Contender::BuiltIn, Run::seconds)));
        add("CPU time, s", |run| run.cpu_seconds, beside_peers, None);
        add("first approval, s", |run| run.approvals[0], beside_peers, targets.first_approval);
        add("peak MiB", |run| run.peak_mib, beside_peers, targets.mib);
        if !matches!(ours, Contender::Machines | Contender::NoCloud) {
            add("AWS calls", |run| run.aws_calls as f64, [None; 2], targets.calls);
        }
        let ratios = race.ratios(ours, Contender::Floor);
        self.report.add_rounds(&format!("{work}: time over the floor's"), &ratios, ALONE, targets.over_the_floor);
    }
}
