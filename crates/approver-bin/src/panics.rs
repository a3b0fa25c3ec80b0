//! Makes a panic in any task known, whether or not anything waits for that task.

use approver_ops::connect::is_trying_a_credential;
use tokio::sync::Notify;

use crate::logging;

static PANICKED: Notify = Notify::const_new();

/// The default hook would wait for stderr, and so keep a task's death from being noticed.
pub(crate) fn watch() {
    std::panic::set_hook(Box::new(|panic| {
        if !is_trying_a_credential() {
            logging::fatal(&panic.to_string());
            PANICKED.notify_one();
        }
    }));
}

/// Resolves once there has been one.
pub(crate) async fn first() -> anyhow::Error {
    PANICKED.notified().await;
    anyhow::anyhow!("a background task died")
}

#[tokio::test]
async fn a_panic_in_a_task_that_nothing_waits_for_is_noticed() {
    use futures::FutureExt;

    let usual = std::panic::take_hook();
    watch();
    let before = first().now_or_never();
    drop(tokio::spawn(async { panic!("as arranged") }));
    let death = first().await;
    std::panic::set_hook(usual);
    assert!(before.is_none() && death.to_string().contains("died"));
}
