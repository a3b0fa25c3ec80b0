//! What comes before a gate is shut, so that no node which runs there is locked out.

use std::time::Duration;

use approver_core::cluster::{SlimNode, call};
use approver_core::identity::NodeIdentity;
use approver_core::queue::Backoff;
use approver_core::text::list;
use approver_core::{ApiError, Approver, NodeName, Objection, Reason, Verdict};
use backon::Retryable;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use kube::Client;

use super::status::{Report, State};
use crate::output::count;

/// A Node that is older by our clock is from before recording by its own cluster's too.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(10);
const ADOPTIONS_AT_ONCE: usize = 16;
const AFTER_A_FAILURE: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(1));

/// Fails unless the cluster can have a gate now. Its first control-plane node has no token, so that must register first.
pub(super) async fn check(client: &Client) -> Result<(), Report> {
    let failed = |error: ApiError| State::GateFailing.because(error);
    let version = call("read its version", client.apiserver_version()).await.map_err(failed)?;
    if version.minor.trim_end_matches('+').parse().is_ok_and(|minor: u32| minor < 30) {
        return Err(State::EnforceRefused.because("a gate needs Kubernetes 1.30; label it off or dry-run"));
    }
    let marked = SlimNode::all(client).labels("node-role.kubernetes.io/control-plane").list();
    match marked.boxed().try_next().await.map_err(failed)? {
        Some(_) => Ok(()),
        None => Err(State::Waiting.because("its gate stays open until it has a control-plane Node")),
    }
}

/// Has each Node's machine trust the next key that it shows, as the records cannot know what was issued while the gate
/// was open. Where there are none, every older Node is trusted so in any case. It tells of those that are refused.
pub(super) async fn adopt_nodes(client: &Client, approver: Approver) -> Result<Option<Report>, ApiError> {
    let approver = &approver.in_cluster(client);
    // A CRD is served a moment after it is made.
    let first = || async { NodeIdentity::all(client).list().boxed().try_next().await };
    let has_records = first.retry(AFTER_A_FAILURE.delays().take(8)).when(ApiError::is_not_found).await?.is_some();
    approver.load_records().await?;

    let is_in_need =
        |node: &SlimNode| has_records || node.created.is_none_or(|at| Timestamp::now().duration_since(at) < CLOCK_SKEW);
    let nodes: Vec<SlimNode> = SlimNode::all(client).list().map_ok(SlimNode::from_read).try_collect().await?;
    let names = Vec::from_iter(nodes.into_iter().filter(is_in_need).flat_map(|node| node.name.parse::<NodeName>()));
    let adopt = |name: NodeName| async move {
        let attempt = || approver.adopt(&name, "the fleet, as it shut the gate", false).boxed();
        let has_failed = |objection: &Objection| objection.reason() == Reason::UNAVAILABLE;
        let refusal = attempt.retry(AFTER_A_FAILURE.delays().take(3)).when(has_failed).await.err();
        refusal.filter(|it| it.verdict() != Verdict::Ignore).map(|it| format!("{name} ({})", it.reason()))
    };
    let refused: Vec<_> =
        stream::iter(names).map(adopt).buffered(ADOPTIONS_AT_ONCE).filter_map(std::future::ready).collect().await;
    Ok((!refused.is_empty()).then(|| {
        let (nodes, names) = (count(refused.len(), "Node"), list(&refused));
        State::NotAdopted
            .because(format!("{nodes} could not be adopted, and `doctor` says whether each can renew: {names}"))
    }))
}
