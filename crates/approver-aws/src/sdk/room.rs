//! Keeps an account that is slow from taking the others' turns.
//!
//! A controller judges only so many requests at once, and one that waits for an account keeps its place. So slow accounts
//! share a small waiting room, and their other look-ups fail at once and come back in a later round.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use approver_core::Unavailable;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const SLOW: Duration = Duration::from_secs(1);
/// For all slow accounts together. It fills one call, and is half of what a controller has in a round.
const PLACES: usize = 128;
const LOOK_AROUND: Duration = Duration::from_millis(250);

/// How one service's calls are going.
#[derive(Default)]
pub(super) struct Health(Mutex<Calls>);

#[derive(Default)]
struct Calls {
    /// When each that is under way began.
    begun: Vec<Instant>,
    last_went_badly: bool,
}

/// A call that is under way. One that is dropped went badly if it was late by then.
pub(super) struct Call<'a> {
    health: &'a Health,
    begun: Instant,
    was_throttled: bool,
}

impl Health {
    pub(super) fn begin(&self) -> Call<'_> {
        let begun = Instant::now();
        self.0.lock().begun.push(begun);
        Call { health: self, begun, was_throttled: false }
    }

    pub(super) fn is_slow(&self) -> bool {
        let calls = self.0.lock();
        calls.last_went_badly || calls.begun.first().is_some_and(|begun| begun.elapsed() > SLOW)
    }
}

impl Call<'_> {
    /// The calls after one that was throttled wait longer.
    pub(super) fn end(mut self, was_throttled: bool) {
        self.was_throttled = was_throttled;
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut calls = self.health.0.lock();
        if let Some(place) = calls.begun.iter().position(|begun| *begun == self.begun) {
            calls.begun.remove(place);
        }
        calls.last_went_badly = self.was_throttled || self.begun.elapsed() > SLOW;
    }
}

/// Counts the look-ups that have a place to wait for one account.
#[derive(Default)]
pub(super) struct Room(AtomicUsize);

struct Place<'a>(&'a Room);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

impl Room {
    /// Awaits `answer`, unless the account is or turns slow and has no place left. If it is slow, `slow_accounts` gives how
    /// many are.
    pub(super) async fn wait_for<T>(
        &self,
        answer: impl Future<Output = Result<T, Unavailable>>,
        slow_accounts: impl Fn() -> Option<usize>,
    ) -> Result<T, Unavailable> {
        let crowded_out = async {
            let slow = loop {
                match slow_accounts() {
                    Some(slow) => break slow,
                    None => sleep(LOOK_AROUND).await,
                }
            };
            let (taken, _place) = (self.0.fetch_add(1, Relaxed), Place(self));
            if taken < PLACES.div_ceil(slow.max(1)) {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            answer = answer => answer,
            () = crowded_out => Err(Unavailable::new("AWS is slow, throttling or out of reach, and others wait for it")),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    /// How many of 1,000 look-ups that wait for one call get its answer, and when the last of the others gave way.
    async fn served(health: &Health, latency: f64, slow_accounts: usize) -> (usize, f64) {
        let (room, start, latency) = (Room::default(), Instant::now(), Duration::from_secs_f64(latency));
        let call = async {
            let _call = health.begin();
            sleep(latency).await;
        };
        let look_up = async |_| {
            let answer = async {
                sleep(latency).await;
                Ok(())
            };
            let outcome = room.wait_for(answer, || health.is_slow().then_some(slow_accounts)).await;
            outcome.err().map(|_| start.elapsed().as_secs_f64())
        };
        let ((), gave_way) = tokio::join!(call, join_all((0..1000).map(look_up)));
        assert_eq!(room.0.load(Relaxed), 0);
        (gave_way.iter().filter(|it| it.is_none()).count(), gave_way.into_iter().flatten().fold(0.0, f64::max))
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_account_is_still_served_in_a_room_that_all_slow_ones_share_until_it_is_quick_again() {
        let health = Health::default();
        assert_eq!(served(&health, 0.9, 1).await, (1000, 0.0));
        assert_eq!(served(&health, 5.0, 1).await, (128, 1.25));
        assert_eq!(served(&health, 5.0, 16).await, (8, 0.0));
        assert_eq!(served(&health, 0.1, 1).await, (128, 0.0));
        assert_eq!(served(&health, 0.1, 1).await, (1000, 0.0));
    }
}
