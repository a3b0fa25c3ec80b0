//! The rules over any source, and the suite that tests a source.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use approver_core::Purpose;
use approver_core::identity::{Fingerprint, Origin};
use approver_core::source::*;
use approver_core::testing::Csr;
use approver_core::testing::conformance::{self, Specimen};
use approver_core::{Approver, Context, Reason, Request, San, Unavailable, Verdict, async_trait};
use serde_json::json;

use crate::common::{self, TOKEN};
use crate::keys::record;

fn specimens() -> [Specimen; 2] {
    [1, 2].map(|n| Specimen {
        id: format!("sn-{n}"),
        names: vec![format!("rack-{n}"), format!("rack-{n}.example")],
        address: [192, 0, 2, n].into(),
        username: format!("system:bootstrap:rack0{n}"),
        groups: Vec::new(),
    })
}

fn host(machine: &Specimen, request: &Request) -> Host {
    let is_its = request.requester().username() == machine.username;
    Host {
        addresses: Addresses::listed([San::Ip(machine.address)]),
        binding: if is_its { Binding::Proven(TOKEN) } else { Binding::None("not its token".to_owned()) },
        ..common::host(&machine.id, &Vec::from_iter(machine.names.iter().map(String::as_str)))
    }
}

type Twist = dyn Fn(&mut Host, &Request, &Context<'_>) + Send + Sync;

/// Reports every machine that it lists, and leaves it to the rules to pick one.
#[derive(Clone)]
struct List {
    machines: Option<Vec<Specimen>>,
    twist: Arc<Twist>,
    fate_of_the_listed: Fate,
    hides_outages: bool,
}

impl List {
    fn twisted(twist: impl Fn(&mut Host, &Request, &Context<'_>) + Send + Sync + 'static) -> Self {
        let machines = Some(specimens().to_vec());
        Self { machines, twist: Arc::new(twist), fate_of_the_listed: Fate::Alive, hides_outages: false }
    }

    fn sound() -> Self {
        Self::twisted(|_, _, _| {})
    }

    fn machines(&self) -> Result<&[Specimen], Unavailable> {
        self.machines.as_deref().or(self.hides_outages.then_some(&[])).ok_or_else(|| Unavailable::new("down"))
    }

    async fn failed_cases(self) -> Vec<String> {
        let fake = |listed: Option<&[Specimen]>| Some(Self { machines: listed.map(<[_]>::to_vec), ..self.clone() });
        let failures = conformance::failures(&specimens(), fake).await;
        failures.iter().map(|line| line.split_once(':').unwrap().0.to_owned()).collect()
    }

    async fn judge(self, csr: Csr) -> (Verdict, Reason) {
        let decision = Approver::new(self).judge(&csr.build(), Purpose::Forecast).await;
        (decision.verdict, decision.reason)
    }
}

#[async_trait]
impl Source for List {
    async fn find(&self, request: &Request, context: &Context<'_>) -> Result<Found, Unavailable> {
        let mut hosts = Vec::from_iter(self.machines()?.iter().map(|machine| host(machine, request)));
        hosts.iter_mut().for_each(|host| (self.twist)(host, request, context));
        Ok(Found::ByName(hosts))
    }

    async fn fate(&self, machine: &str, _: &Origin) -> Result<Fate, Unavailable> {
        Ok(if self.machines()?.iter().any(|it| it.id == machine) { self.fate_of_the_listed } else { Fate::Gone })
    }

    fn replayable_proof(&self, _: &Request) -> Option<String> {
        None
    }
}

#[tokio::test]
async fn the_suite_passes_a_sound_source_and_names_each_fault_of_the_others() {
    assert_eq!(List::sound().failed_cases().await, [""; 0]);

    let greedy = List::twisted(|host, _, _| host.addresses.secondary.push(San::Ip(specimens()[1].address)));
    assert_eq!(greedy.failed_cases().await, ["a neighbour's address"]);
    let mourning = List { fate_of_the_listed: Fate::Gone, ..List::sound() };
    assert_eq!(mourning.failed_cases().await, ["a live machine"]);
    let silent = List { hides_outages: true, ..List::sound() };
    assert_eq!(silent.failed_cases().await, ["a live machine while the source is down"]);
    let trusting = List::twisted(|host, _, _| host.binding = Binding::Proven(TOKEN));
    assert_eq!(trusting.failed_cases().await, ["a neighbour's bootstrap under its name", "a stranger's bootstrap"]);
    let forgetful = List::twisted(|host, request, _| host.names.assigned.retain(|name| name == request.node()));
    assert_eq!(forgetful.failed_cases().await, ["a second identity"]);
    let nameless = List::twisted(|host, _, _| host.id = host.names.assigned[0].to_string());
    assert!(nameless.failed_cases().await.contains(&"its successor's key".to_owned()));
}

#[tokio::test]
async fn a_denial_stands_only_on_fresh_facts() {
    let looks = Arc::new(AtomicUsize::new(0));
    let counted = looks.clone();
    let stale = List::twisted(move |host, _, context| {
        counted.fetch_add(usize::from(host.id == "sn-1"), Ordering::Relaxed);
        host.addresses.primary.extend(context.wants_fresh_facts.then(|| San::parse("192.0.2.9")));
    });
    assert_eq!(stale.clone().judge(Csr::serving("rack-1", ["192.0.2.9"])).await.0, Verdict::Approve);
    assert_eq!(stale.judge(Csr::serving("rack-1", ["192.0.2.8"])).await, (Verdict::Deny, Reason::SAN_NOT_OWNED));
    assert_eq!(looks.load(Ordering::Relaxed), 4);
}

#[tokio::test]
async fn a_proof_counts_only_once_it_is_confirmed() {
    for (confirmed, reason) in [
        (Binding::Proven(TOKEN), Reason::AUTO_APPROVED),
        (Binding::Flawed(String::new()), Reason::REQUESTER_NOT_PROVEN),
        (Binding::Unconfirmed, Reason::UNAVAILABLE),
    ] {
        let source = List::twisted(move |host, _, context| {
            host.binding = if context.wants_confirmation { confirmed.clone() } else { Binding::Unconfirmed };
        });
        assert_eq!(source.judge(Csr::bootstrap("rack-1")).await.1, reason);
    }
}

#[tokio::test]
async fn a_node_credential_makes_up_only_for_a_binding_that_is_missing() {
    let why = String::new;
    for (binding, renewal, bootstrap) in [
        (Binding::None(why()), Verdict::Approve, Verdict::Hold),
        (Binding::NotYet(why()), Verdict::Approve, Verdict::Hold),
        (Binding::SharedToken { window: std::time::Duration::MAX }, Verdict::Approve, Verdict::Hold),
        (Binding::Flawed(why()), Verdict::Hold, Verdict::Hold),
        (Binding::Another(why()), Verdict::Deny, Verdict::Deny),
    ] {
        let source = List::twisted(move |host, _, _| host.binding = binding.clone());
        assert_eq!(source.clone().judge(Csr::renewal("rack-1")).await.0, renewal);
        assert_eq!(source.judge(Csr::bootstrap("rack-1")).await.0, bootstrap);
    }
}

#[tokio::test]
async fn neither_a_gap_nor_an_unsettled_source_approves_or_denies() {
    let asked = || Csr::serving("rack-1", ["192.0.2.9"]);
    let moving = List::twisted(|host, _, _| host.completeness = Completeness::Unsettled("it is moving".to_owned()));
    assert_eq!(moving.judge(asked()).await, (Verdict::Hold, Reason::SAN_NOT_OWNED));

    let later = |claim: Claim<'_>| matches!(claim, Claim::Address(_)).then(|| Gap::new(Reason::AUTO_APPROVED, ""));
    let lagging = List::twisted(move |host, _, _| host.completeness = Completeness::Partial(Arc::new(later)));
    assert_eq!(lagging.judge(asked()).await.0, Verdict::Hold);
}

#[tokio::test]
async fn a_guests_word_yields_to_a_live_machines_record_and_beats_a_rivals_only_with_its_own() {
    const ASKED: [&str; 2] = ["192.0.2.8", "192.0.2.9"];
    for (holder, kind, address, has_a_rival, expected) in [
        ("sn-2", "serving", ASKED[1], false, Reason::SAN_NOT_LISTED),
        ("sn-2", "renewal", ASKED[1], false, Reason::AUTO_APPROVED),
        ("sn-2", "serving", "192.0.2.7", false, Reason::AUTO_APPROVED),
        ("gone", "serving", ASKED[1], false, Reason::AUTO_APPROVED),
        ("sn-1", "serving", ASKED[1], true, Reason::AUTO_APPROVED),
        ("sn-1", "serving", ASKED[0], true, Reason::SAN_NOT_LISTED),
    ] {
        let guest = List::twisted(move |host, _, _| {
            let rivals = [None, has_a_rival.then(|| "sn-2".to_owned())];
            let word = |(address, rival): (&str, _)| SelfReported { san: San::parse(address), rival };
            host.addresses = Addresses::self_reported(ASKED.into_iter().zip(rivals).map(word));
        });
        let certificate = json!({"sha256": Fingerprint::default(), "kind": kind, "sans": [address]});
        let records = [record(holder, 0, json!({"certificates": [certificate]}))].into_iter().collect();
        let csr = Csr::serving("rack-1", ASKED).build();
        let decision = Approver::new(guest).record_identities(records).judge(&csr, Purpose::Forecast).await;
        assert_eq!(decision.reason, expected, "{holder} {kind} {address}");
    }
}

#[tokio::test]
async fn a_chosen_name_is_a_machines_only_if_a_search_for_that_name_finds_it() {
    /// The credential is of the first machine, and the name leads to this one.
    struct Tagged(usize);

    #[async_trait]
    impl Source for Tagged {
        async fn find(&self, request: &Request, _: &Context<'_>) -> Result<Found, Unavailable> {
            let [own, namesake] = [0, self.0].map(|at| {
                let mut host = host(&specimens()[at], request);
                host.names.chosen = Some(request.node().clone());
                host
            });
            Ok(Found::ByCredential { host: own.into(), namesakes: vec![namesake] })
        }

        async fn fate(&self, _: &str, _: &Origin) -> Result<Fate, Unavailable> {
            Ok(Fate::Alive)
        }

        fn replayable_proof(&self, _: &Request) -> Option<String> {
            None
        }
    }

    for (namesake, expected) in [(0, Reason::AUTO_APPROVED), (1, Reason::INSTANCE_NOT_FOUND)] {
        assert_eq!(
            Approver::new(Tagged(namesake)).judge(&Csr::renewal("web").build(), Purpose::Forecast).await.reason,
            expected
        );
    }
}

#[test]
fn a_source_that_says_no_more_gives_no_advice_reads_no_provider_id_and_owns_no_label() {
    let source = List::sound();
    assert_eq!((source.advice(Reason::UNKNOWN_DOMAIN), source.machine_with_provider_id("sn-1")), (None, None));
    assert!(source.node_label_keys().is_empty());
}
