//! Stopping, with time for the work in hand.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// Runs `work`, and cancels its token once `shutdown` resolves. If it has not ended `grace` after
/// that, it is dropped and the result is `None`.
pub async fn with_grace<F: Future>(
    grace: Duration,
    shutdown: impl Future<Output = ()>,
    work: impl FnOnce(CancellationToken) -> F,
) -> Option<F::Output> {
    let stop = CancellationToken::new();
    let deadline = async {
        shutdown.await;
        stop.cancel();
        tokio::time::sleep(grace).await;
    };
    tokio::select! {
        biased;
        () = deadline => None,
        output = work(stop.clone()) => Some(output),
    }
}
