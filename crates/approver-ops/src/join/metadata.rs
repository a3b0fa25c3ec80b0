//! Instance metadata, which can fail for a while after a boot.

use std::time::Duration;

use anyhow::{Context, Result};
use approver_core::NodeName;
use approver_core::queue::Backoff;
use approver_core::text::causes;
use aws_config::imds;
use backon::Retryable;
use tokio::time::sleep;

use crate::bad_input;
use crate::output::Progress;

const LIFECYCLE_POLL: Duration = Duration::from_secs(3);
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));

/// The SDK's chains honour this, and its bare metadata client does not.
fn is_disabled() -> bool {
    std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|disabled| disabled.eq_ignore_ascii_case("true"))
}

/// Repeats a step that falls back on metadata until it works. The command's time-out ends this.
pub(super) async fn patiently<T, F: Future<Output = Result<T>>>(
    progress: &mut Progress<'_>,
    step: impl Fn() -> F,
) -> Result<T> {
    step.retry(RETRY.delays())
        .when(|_| !is_disabled())
        .notify(|error, _| progress.say(format!("{}; trying again", causes(error.as_ref()))))
        .await
}

pub(super) async fn host_name(progress: &mut Progress<'_>) -> Result<NodeName> {
    if is_disabled() {
        return Err(bad_input("instance metadata is disabled, so give --node-name"));
    }
    let read = || async {
        let names = imds::Client::builder().build().get("/latest/meta-data/local-hostname").await;
        let names = names.context("instance metadata gave no host name, and there is no --node-name")?;
        // With several domains in the DHCP options, the others follow the name.
        Ok(names.as_ref().split_whitespace().next().unwrap_or_default().to_ascii_lowercase().parse()?)
    };
    patiently(progress, read).await
}

/// `None` if metadata does not say, as for an instance in no group.
async fn is_in_warm_pool() -> Option<bool> {
    if is_disabled() {
        return None;
    }
    let client = imds::Client::builder().max_attempts(1).build();
    let state = client.get("/latest/meta-data/autoscaling/target-lifecycle-state").await.ok()?;
    Some(state.as_ref().starts_with("Warmed"))
}

pub(super) async fn enters_warm_pool() {
    sleep(LIFECYCLE_POLL).await;
    while is_in_warm_pool().await != Some(true) {
        sleep(LIFECYCLE_POLL).await;
    }
}

/// Returns whether it had to wait.
pub(super) async fn wait_out_warm_pool(progress: &mut Progress<'_>) -> bool {
    if is_in_warm_pool().await != Some(true) {
        return false;
    }
    progress.say("the instance is in a warm pool; waiting until it leaves");
    while is_in_warm_pool().await != Some(false) {
        sleep(LIFECYCLE_POLL).await;
    }
    true
}
