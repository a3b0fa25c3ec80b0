//! What every [`Source`] must get right, tried on a fake of its own.

use std::collections::HashMap;
use std::net::IpAddr;

use super::{Csr, no_nodes};
use crate::records::{Certificate, Fingerprint, NodeIdentity, NodeIdentitySpec, Origin};
use crate::source::{Fate, Source};
use crate::{Approver, Kind, Look, NodeState, Purpose, Verdict};

/// A machine for the fake to list as running and admitted.
#[derive(Clone, Debug)]
pub struct Specimen {
    /// Its id at the source.
    pub id: String,
    /// The node names that it may take. Give every one, or at least one.
    pub names: Vec<String>,
    /// Its address.
    pub address: IpAddr,
    /// The username with which it proves itself at its bootstrap.
    pub username: String,
    /// That user's groups.
    pub groups: Vec<String>,
}

impl Specimen {
    fn bootstrap(&self, name: &str) -> Csr {
        Csr::bootstrap(name).by(&self.username, &self.groups)
    }

    fn serving(&self, more: Option<String>) -> Csr {
        Csr::serving(&self.names[0], [self.names[0].clone(), self.address.to_string()].into_iter().chain(more))
    }

    fn key(&self) -> Fingerprint {
        Fingerprint::of(self.id.as_bytes())
    }

    fn record(&self) -> NodeIdentity {
        let certificates = vec![Certificate::seen_in_use(self.key())];
        NodeIdentity::new(
            &self.id,
            NodeIdentitySpec { node: self.names[0].clone(), certificates, ..Default::default() },
        )
    }
}

/// Returns a line for each case that a source gets wrong. One that proves no client request is tried on serving ones.
///
/// `fake` makes a source that lists just the machines that it is given, or with `None` one that is down, if it can be. The two
/// specimens must share no id, name, address or credential.
pub async fn failures<S: Source + 'static>(
    [own, neighbour]: &[Specimen; 2],
    fake: impl Fn(Option<&[Specimen]>) -> Option<S>,
) -> Vec<String> {
    use Expected::{Approval, Hold, Refusal};
    let (both, name) = ([own.clone(), neighbour.clone()], &own.names[0]);
    let (mut suite, listing) = (Suite(Vec::new()), |machines: &[Specimen]| fake(Some(machines)).expect("a source"));

    let approver = Approver::new(listing(&both));
    for (case, csr, expected) in [
        ("its own bootstrap", own.bootstrap(name), Approval),
        ("its own renewal", Csr::renewal(name), Approval),
        ("its own name and address", own.serving(None), Approval),
        ("a neighbour's bootstrap under its name", neighbour.bootstrap(name), Refusal),
        ("a stranger's bootstrap", Csr::bootstrap(name).by("stranger", ["system:authenticated"]), Refusal),
        ("a name that no machine has", own.bootstrap("nobody.invalid"), Refusal),
        ("a neighbour's name", own.serving(Some(neighbour.names[0].clone())), Refusal),
        ("a neighbour's address", own.serving(Some(neighbour.address.to_string())), Refusal),
        ("a foreign name", own.serving(Some("kubernetes.default".to_owned())), Refusal),
        ("a foreign address", own.serving(Some("198.18.0.1".to_owned())), Refusal),
    ] {
        suite.judge(case, &approver, csr, None, expected).await;
    }
    let running = HashMap::from([(name.clone(), NodeState::new(true, None))]);
    for alias in &own.names {
        suite.judge("one of its names", &approver, own.bootstrap(alias), Some(&no_nodes()), Approval).await;
        suite.judge("a second identity", &approver, own.bootstrap(alias), Some(&running), Refusal).await;
    }
    suite.fate("a live machine", &listing(&both), own, Fate::Gone).await;

    let without_it = || listing(&both[1..]);
    suite.judge("a dead machine's bootstrap", &Approver::new(without_it()), own.bootstrap(name), None, Refusal).await;
    suite.judge("a dead machine's renewal", &Approver::new(without_it()), Csr::renewal(name), None, Refusal).await;
    suite.judge("a dead machine's address", &Approver::new(without_it()), own.serving(None), None, Refusal).await;
    suite.fate("a dead machine", &without_it(), own, Fate::Alive).await;

    let successor = Specimen { names: own.names.clone(), address: own.address, ..neighbour.clone() };
    let records = [own.record(), successor.record()].into_iter().collect();
    let approver = Approver::new(listing(std::slice::from_ref(&successor))).record_identities(records);
    // Where a machine's id is its name, none has a successor.
    let cases = [("its successor's key", &successor, Approval), ("a dead machine's key", own, Refusal)];
    for (case, holder, expected) in cases.into_iter().filter(|_| own.id != *name) {
        let csr = Csr::renewal(name).extra(Fingerprint::EXTRA, &holder.key().to_extra());
        suite.judge(case, &approver, csr, None, expected).await;
    }

    if let Some(down) = fake(None) {
        suite.fate("a live machine while the source is down", &down, own, Fate::Gone).await;
        let approver = Approver::new(down);
        for csr in [own.bootstrap(name), Csr::renewal(name), own.serving(None)] {
            suite.judge("a request while the source is down", &approver, csr, None, Hold).await;
        }
    }
    suite.0
}

#[derive(Clone, Copy)]
enum Expected {
    Approval,
    Hold,
    /// A hold or a denial.
    Refusal,
}

struct Suite(Vec<String>);

impl Suite {
    async fn judge(
        &mut self,
        case: &str,
        approver: &Approver,
        csr: Csr,
        nodes: Option<&HashMap<String, NodeState>>,
        expected: Expected,
    ) {
        let csr = csr.build();
        if Kind::of(&csr) != Some(Kind::Serving) && !approver.judges_clients() {
            return;
        }
        let purpose = nodes.map_or(Purpose::Forecast, |nodes| Purpose::Verdict(nodes, Look::First));
        let decision = approver.judge(&csr, purpose).await;
        match (expected, decision.verdict) {
            (Expected::Approval, Verdict::Approve)
            | (Expected::Hold | Expected::Refusal, Verdict::Hold)
            | (Expected::Refusal, Verdict::Deny) => {}
            (_, verdict) => self.0.push(format!("{case}: {verdict} {}: {}", decision.reason, decision.message)),
        }
    }

    async fn fate(&mut self, case: &str, source: &impl Source, machine: &Specimen, wrong: Fate) {
        if source.fate(&machine.id, &Origin::default()).await == Ok(wrong) {
            self.0.push(format!("{case}: its fate is {wrong:?}"));
        }
    }
}
