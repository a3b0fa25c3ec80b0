//! Follows one signer's CSRs whose subject is exactly one node.

use std::collections::BTreeMap;
use std::convert::Infallible;

use kube::{Client, ResourceExt};
use tokio::sync::watch;
use tracing::warn;

use crate::NodeName;
use crate::cluster::{ApiError, Event, SlimCsr, Watch};
use crate::csr::{self, CertificateSigningRequest};

#[derive(Clone)]
pub(super) enum Seen {
    NotYet,
    Requests(Vec<CertificateSigningRequest>),
    Fault(ApiError),
}

/// Keeps `seen` up to date. A list that is half read is never shown.
pub(super) async fn follow(client: Client, signer: &str, node: NodeName, seen: watch::Sender<Seen>) -> Infallible {
    let mut watch = Watch::new(SlimCsr::of_signer(&client, signer));
    let mut csrs: BTreeMap<String, CertificateSigningRequest> = BTreeMap::new();
    let show = |csrs: &BTreeMap<String, CertificateSigningRequest>| {
        seen.send_replace(Seen::Requests(csrs.values().cloned().collect()));
    };
    loop {
        match watch.next().await {
            Ok(Event::Listed(Ok(SlimCsr(csr))) | Event::Changed(Ok(SlimCsr(csr))))
                if csr::node_name(&csr).as_ref() != Some(&node) => {}
            Ok(Event::Listed(Err(unreadable)) | Event::Changed(Err(unreadable))) => warn!("the CSR {unreadable}"),
            Ok(Event::Listing) => csrs.clear(),
            Ok(Event::Listed(Ok(SlimCsr(csr)))) => _ = csrs.insert(csr.name_any(), csr),
            Ok(Event::ListEnded) => show(&csrs),
            Ok(Event::CurrentUntil(_)) if matches!(*seen.borrow(), Seen::Fault(_)) => show(&csrs),
            Ok(Event::CurrentUntil(_)) => {}
            Ok(Event::Changed(Ok(SlimCsr(csr)))) => {
                csrs.insert(csr.name_any(), csr);
                show(&csrs);
            }
            Ok(Event::Deleted(gone)) => {
                if csrs.remove(&gone.name).is_some() {
                    show(&csrs);
                }
            }
            Err(error) => {
                seen.send_replace(Seen::Fault(error));
            }
        }
    }
}
