//! A value that is read when it is needed, once for all who need it then.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

/// About as far as a watch lags.
pub(crate) const A_MOMENT: Duration = Duration::from_millis(250);

/// The last reading, and when that began. Whoever is reading holds the lock.
pub(crate) struct Recent<T>(Mutex<Option<(Instant, T)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Recent<T> {
    /// The result of a reading that began at most `age` before this call.
    pub(crate) async fn get<F: Future<Output = T>>(&self, age: Duration, read: impl FnOnce() -> F) -> T {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        match &*last {
            Some((began, value)) if asked.saturating_duration_since(*began) <= age => value.clone(),
            // Boxed, or every task that may come to read would carry that future.
            _ => last.insert((Instant::now(), Box::pin(read()).await)).1.clone(),
        }
    }
}
