//! approver-core through its public API, with no cluster.

mod checks;
#[path = "../common/mod.rs"]
mod common;
mod explaining;
mod keys;
mod no_cloud;
mod queue;
mod ranking;
mod records;
mod shape;
mod source;
mod static_list;
mod verifier;

use approver_core::csr::CertificateSigningRequest;
use approver_core::identity::Origin;
use approver_core::source::{Fate, Found, Host, Source};
use approver_core::testing::{no_nodes, verifier_fn};
use approver_core::{Answer, Approver, Context, Request, Unavailable, async_trait};

fn trusting() -> Approver {
    Approver::new(verifier_fn(|_| Ok(Answer::proven("trusted"))))
}

/// The verdict and reason, as in `deny BadSubject`.
async fn outcome(approver: &Approver, csr: &CertificateSigningRequest) -> String {
    let decision = approver.evaluate(csr, &no_nodes()).await;
    // A test's own denial has no words at all.
    for denial in decision.objections.iter().filter(|it| it.is_denial() && !it.message().is_empty()) {
        assert_ne!(denial.cause(), denial.message(), "it names no fix");
    }
    format!("{} {}", decision.verdict, decision.reason)
}

/// A source whose one machine answers to every request, and has no fellows.
struct Only<F>(F);

#[async_trait]
impl<F: Fn() -> Host + Send + Sync> Source for Only<F> {
    async fn find(&self, _: &Request, _: &Context<'_>) -> Result<Found, Unavailable> {
        Ok(Found::ByCredential { host: self.0().into(), namesakes: Vec::new() })
    }

    async fn fate(&self, machine: &str, _: &Origin) -> Result<Fate, Unavailable> {
        Ok(if machine == self.0().id { Fate::Alive } else { Fate::Gone })
    }

    fn replayable_proof(&self, _: &Request) -> Option<String> {
        None
    }
}
