//! Follows one signer's CSRs whose subject is exactly one node.

use std::collections::BTreeMap;
use std::convert::Infallible;

use kube::{Client, ResourceExt};
use tokio::sync::watch;
use tracing::warn;

use crate::NodeName;
use crate::cluster::{ApiError, Event, SlimCsr, Watch, WatchStatus};
use crate::csr::{self, CertificateSigningRequest};

#[derive(Clone)]
pub(super) enum Seen {
    NotYet,
    Requests(Vec<CertificateSigningRequest>),
    Fault(ApiError),
}

/// Keeps `seen` up to date. A list that is half read is never shown.
pub(super) async fn follow(client: Client, signer: &str, node: NodeName, seen: watch::Sender<Seen>) -> Infallible {
    let mut csrs: BTreeMap<String, CertificateSigningRequest> = BTreeMap::new();
    let show = |csrs: &BTreeMap<String, CertificateSigningRequest>| {
        seen.send_replace(Seen::Requests(csrs.values().cloned().collect()));
    };
    let take = |event| match event {
        Event::Listed(Ok(SlimCsr(csr))) | Event::Changed(Ok(SlimCsr(csr)))
            if csr::node_name(&csr).as_ref() != Some(&node) => {}
        Event::Listed(Err(unreadable)) | Event::Changed(Err(unreadable)) => warn!("the CSR {unreadable}"),
        Event::Listing => csrs.clear(),
        Event::Listed(Ok(SlimCsr(csr))) => _ = csrs.insert(csr.name_any(), csr),
        Event::ListEnded => show(&csrs),
        Event::Synced if matches!(*seen.borrow(), Seen::Fault(_)) => show(&csrs),
        Event::Synced => {}
        Event::Changed(Ok(SlimCsr(csr))) => {
            csrs.insert(csr.name_any(), csr);
            show(&csrs);
        }
        Event::Deleted(gone) => csrs.remove(&gone.name).into_iter().for_each(|_| show(&csrs)),
        Event::Failed(error) => _ = seen.send_replace(Seen::Fault(error)),
    };
    Watch::new(SlimCsr::of_signer(&client, signer), &WatchStatus::new(signer)).forever(take).await
}
