//! What both suites of approver-core build their sources from.

use approver_core::source::*;

pub(crate) const TOKEN: Proof = Proof { code: "Token", phrase: "its token" };

/// An admitted machine with no address, whose requester is proven.
pub(crate) fn host(id: &str, names: &[&str]) -> Host {
    Host {
        id: id.to_owned(),
        place: Place::default(),
        names: Names::assigned(names.iter().map(|name| name.parse().unwrap())),
        addresses: Addresses::listed([]),
        completeness: Completeness::Complete,
        started: None,
        first_started: None,
        admission: Admission::By("the list".to_owned()),
        labels: Default::default(),
        activity: Activity::Active,
        binding: Binding::Proven(TOKEN),
    }
}
