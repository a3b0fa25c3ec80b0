//! approver-core through its public API, with no cluster.

mod checks;
mod explaining;
mod keys;
mod queue;
mod ranking;
mod records;
mod shape;
mod source;
mod static_list;
mod verifier;

use approver_core::csr::CertificateSigningRequest;
use approver_core::testing::{no_nodes, verifier_fn};
use approver_core::{Answer, Approver};

fn trusting() -> Approver {
    Approver::new(verifier_fn(|_| Ok(Answer::proven("trusted"))))
}

/// The verdict and reason, as in `deny BadSubject`.
async fn outcome(approver: &Approver, csr: &CertificateSigningRequest) -> String {
    let decision = approver.evaluate(csr, &no_nodes()).await;
    format!("{} {}", decision.verdict, decision.reason)
}
