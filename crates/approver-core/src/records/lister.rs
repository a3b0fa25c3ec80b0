//! The client requests that the cluster has for one name, read afresh.
//!
//! A watch will not do: that of client requests can lag behind that of serving ones, so a certificate can be in use
//! before its approval is seen. No selector finds a subject, so this lists them all, once for all who are waiting.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::TryStreamExt;
use kube::Client;
use parking_lot::Mutex;

use crate::NodeName;
use crate::cluster::{ApiError, SlimCsr};
use crate::records::Filed;
use crate::request::csr::{self, CLIENT_SIGNER, CertificateSigningRequest};

/// Gives a request's [replayable proof](crate::source::Source::replayable_proof).
pub(crate) type ProofOf<'a> = dyn Fn(&CertificateSigningRequest) -> Option<String> + Sync + 'a;

#[derive(Default)]
pub(super) struct Lister {
    /// The names that the next list is to look for.
    wanted: Mutex<HashSet<NodeName>>,
    /// How many lists have begun.
    begun: AtomicU64,
    /// The latest to end, and its number. Whoever is listing holds this.
    latest: tokio::sync::Mutex<Option<(u64, Result<ByName, ApiError>)>>,
}

type ByName = HashMap<NodeName, Arc<Vec<Filed>>>;

impl Lister {
    /// From a list that begins after this call does.
    pub(super) async fn find(
        &self,
        client: &Client,
        name: &NodeName,
        proof_of: &ProofOf<'_>,
    ) -> Result<Arc<Vec<Filed>>, ApiError> {
        let asked_after = self.begun.load(Ordering::SeqCst);
        self.wanted.lock().insert(name.clone());
        let mut latest = self.latest.lock().await;
        loop {
            match latest.as_ref().filter(|(number, _)| *number > asked_after).map(|(_, listed)| listed) {
                Some(Err(error)) => return Err(error.clone()),
                Some(Ok(found)) if found.contains_key(name) => return Ok(found[name].clone()),
                _ => {}
            }
            let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
            let wanted = std::mem::take(&mut *self.wanted.lock()).into_iter().chain([name.clone()]);
            *latest = Some((number, list(client, wanted.collect(), proof_of).await));
        }
    }
}

async fn list(client: &Client, wanted: Vec<NodeName>, proof_of: &ProofOf<'_>) -> Result<ByName, ApiError> {
    let mut found = ByName::from_iter(wanted.into_iter().map(|name| (name, Arc::default())));
    let mut listed = pin!(SlimCsr::of_signer(client, CLIENT_SIGNER).list());
    while let Some(read) = listed.try_next().await? {
        if let Ok(SlimCsr(csr)) = read
            && let Some(own) = csr::node_name(&csr).and_then(|name| found.get_mut(&name))
        {
            Arc::make_mut(own).push(Filed::new(&csr, proof_of(&csr)));
        }
    }
    Ok(found)
}

#[tokio::test(start_paused = true)]
async fn those_who_wait_share_a_list_and_one_who_gives_up_takes_no_other_name_along() {
    use tokio::time::{Duration, Instant, sleep, timeout};

    let slow = async || (sleep(Duration::from_secs(2)).await, r#"{"metadata": {}, "items": []}"#).1;
    let (client, lister) = (Client::new(axum::Router::new().fallback(slow), "default"), Lister::default());
    for (patience, expected) in [(9, [2, 4, 4, 4]), (3, [2, 3, 5, 7])] {
        let start = Instant::now();
        let find = async |name: &str, patience| {
            let name = name.parse().unwrap();
            _ = timeout(Duration::from_secs(patience), lister.find(&client, &name, &|_| None)).await;
            start.elapsed().as_secs()
        };
        let ended = futures::future::join_all([find("a", 9), find("b", patience), find("c", 9), find("d", 9)]);
        assert_eq!(ended.await, expected);
    }
}
