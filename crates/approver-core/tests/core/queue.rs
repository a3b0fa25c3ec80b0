//! The queue's guarantees, on a paused clock.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use approver_core::queue::{Queue, Work};
use futures::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::{Instant, advance, timeout};

fn take(queue: &Queue<u32>) -> Option<Work<u32>> {
    queue.next().now_or_never()
}

fn drain(queue: &Queue<u32>) -> Vec<u32> {
    std::iter::from_fn(|| take(queue).map(|work| *work.key())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_key_added_twice_is_handed_out_once() {
    let queue = Queue::new();
    queue.add(1, 0);
    queue.add(1, 0);
    assert_eq!(queue.depth(), 1);
    assert_eq!(drain(&queue), [1]);
    assert!(queue.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_key_added_while_in_work_waits_for_that_work_and_runs_again() {
    let queue = Queue::new();
    queue.add(1, 0);
    let work = queue.next().await;
    queue.add(1, 0);
    assert!(take(&queue).is_none());
    drop(work);
    assert_eq!(drain(&queue), [1]);
}

#[tokio::test(start_paused = true)]
async fn first_attempts_go_before_revisits_and_retries_and_newer_before_older() {
    let queue = Queue::new();
    queue.add(9, 99);
    queue.next().await.retry();
    queue.add(8, 50);
    queue.next().await.revisit_after(Duration::from_secs(1));
    advance(Duration::from_secs(1)).await;
    for (key, rank) in [(1, 1), (2, 3), (3, 2), (4, 2)] {
        queue.add(key, rank);
    }
    assert_eq!(drain(&queue), [2, 3, 4, 1, 8, 9]);
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_from_200_ms_to_100_s_with_jitter() {
    let queue = Queue::new();
    queue.add(1, 0);
    let (mut work, mut at_the_limit) = (queue.next().await, HashSet::new());
    for failures in 0..30 {
        assert_eq!(work.failures(), failures);
        let start = Instant::now();
        work.retry();
        work = queue.next().await;
        let (waited, full) = (start.elapsed().as_millis(), (200_u128 << failures).min(100_000));
        assert!(((full * 4 / 5).max(200)..=full + 1).contains(&waited), "{waited} ms after {failures}");
        at_the_limit.extend((full == 100_000).then_some(waited));
    }
    assert!(at_the_limit.len() > 1);

    queue.add(1, 0);
    drop(work);
    assert_eq!(queue.next().await.failures(), 0, "success forgets the failures");
}

#[tokio::test(start_paused = true)]
async fn retries_share_a_bucket_that_never_holds_up_a_new_key() {
    let queue = Queue::new();
    for key in 0..3000 {
        queue.add(key, 0);
        queue.next().await.retry();
    }
    advance(Duration::from_secs(1)).await;
    assert_eq!(drain(&queue).len(), 100);

    queue.add(5000, 1);
    take(&queue).expect("a first attempt needs no token").retry();
    let (start, mut keys) = (Instant::now(), Vec::new());
    for _ in 0..50 {
        keys.push(*queue.next().await.key());
    }
    assert_eq!(start.elapsed().as_secs(), 5);
    assert!(keys[..3].contains(&5000), "a new key's retry goes ahead of older ones");
}

#[tokio::test(start_paused = true)]
async fn a_removed_key_leaves_nothing_wherever_it_was() {
    let queue = Queue::new();
    (1..=3).for_each(|key| queue.add(key, 0));
    queue.next().await.retry();
    let in_work = queue.next().await;
    (1..=3).for_each(|key| queue.remove(&key));
    in_work.retry();
    assert!(queue.is_idle());
    assert!(timeout(Duration::from_secs(999), queue.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_revisit_comes_when_it_was_asked_for() {
    let (queue, start) = (Queue::new(), Instant::now());
    queue.add(1, 0);
    queue.next().await.revisit_after(Duration::from_secs(300));
    drop(queue.next().await);
    assert_eq!(start.elapsed().as_secs(), 300);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_panics_frees_its_key() {
    let queue = Queue::new();
    let worker = tokio::spawn({
        let queue = queue.clone();
        async move {
            let _work = queue.next().await;
            panic!("on purpose");
        }
    });
    tokio::task::yield_now().await;
    queue.add(1, 0);
    assert!(worker.await.is_err());
    assert!(queue.is_idle());
}

/// Any mix of calls, against a model of which keys are owed a turn.
async fn follows_the_model(steps: Vec<(u8, u32)>) {
    let queue = Queue::new();
    let (mut owed, mut cancelled, mut in_work) = (HashSet::new(), HashSet::new(), HashMap::<u32, Work<u32>>::new());
    for (step, key) in steps {
        match step {
            0 | 1 => {
                queue.add(key, if step == 0 { key.into() } else { 0 });
                owed.insert(key);
            }
            2 => {
                queue.remove(&key);
                owed.remove(&key);
                cancelled.insert(key);
            }
            3 | 4 => {
                let Some(work) = take(&queue) else { continue };
                let key = *work.key();
                assert!(owed.remove(&key), "{key} was handed out unasked");
                assert!(in_work.insert(key, work).is_none(), "{key} is in work twice");
                cancelled.remove(&key);
            }
            5 => drop(in_work.remove(&key)),
            6 => {
                let Some(work) = in_work.remove(&key) else { continue };
                work.retry();
                owed.extend((!cancelled.contains(&key)).then_some(key));
            }
            _ => advance(Duration::from_millis(150 * u64::from(key))).await,
        }
    }
    drop(in_work);
    while let Ok(work) = timeout(Duration::from_secs(200), queue.next()).await {
        assert!(owed.remove(work.key()), "{} was handed out unasked", work.key());
    }
    assert!(owed.is_empty(), "{owed:?} were lost");
    assert!(queue.is_idle());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1000,
        ..Default::default()
    })]

    #[test]
    fn no_key_is_lost_invented_or_in_work_twice(steps in prop::collection::vec((0..8_u8, 0..4_u32), 0..120)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(follows_the_model(steps));
    }
}
