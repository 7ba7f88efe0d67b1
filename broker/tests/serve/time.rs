//! Timed and abandoned calls. A worker here is late by never replying.

use std::time::Duration;

use parlatory_broker::FaultKind::{OutOfMemory, Timeout};
use parlatory_broker::{Reply, Rules};

use crate::harness::{PING, death, declared, frame, reset, result, run, timed};

const SHORT_TIMEOUT: Duration = Duration::from_millis(10);

#[tokio::test]
async fn a_late_call_costs_its_episode() {
    let run = run(declared(&[1, 2]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        evaluator.send(&timed(0.01)).await;
        assert!(evaluator.fault("timeout").await.contains("within 0.01 s"));
        evaluator.send(&frame(PING)).await;
        evaluator.fault("timeout").await;

        harness.reset(2).await;
        evaluator.send(&timed(1e300)).await;
        assert_eq!(harness.asked().await, PING);
        harness.answer("0").await;
        assert_eq!(evaluator.line().await, result("0"));
    })
    .await;
    run.assert_completed(&[(0, Timeout)]);
    assert_eq!(run.calls[1].timeout, Some(SHORT_TIMEOUT));
}

#[tokio::test]
async fn the_policy_times_a_call() {
    let rules = Rules { call_timeout: Some(SHORT_TIMEOUT), ..declared(&[1]) };
    let run = run(rules, async |harness| {
        harness.reset(1).await;
        harness.send(&frame(PING)).await.fault("timeout").await;
    })
    .await;
    run.assert_completed(&[(0, Timeout)]);
}

#[tokio::test]
async fn a_reset_that_the_policy_times_out_still_counts() {
    let rules = Rules { reset_timeout: Some(SHORT_TIMEOUT), ..declared(&[1]) };
    let run = run(rules, async |harness| {
        harness.send(&reset(1)).await.fault("timeout").await;
    })
    .await;
    run.assert_completed(&[(0, Timeout)]);
}

#[tokio::test]
async fn the_next_reset_cancels_every_waiting_call_as_one_fault() {
    let run = run(declared(&[1, 2]), async |harness| {
        let mut first = harness.reset(1).await;
        harness.begin_ping(&mut first).await;
        let mut second = harness.send(&frame(PING)).await;
        harness.reset(2).await;
        assert!(first.fault("timeout").await.contains("next episode"));
        second.fault("timeout").await;
        harness.ping(&mut first).await;
    })
    .await;
    run.assert_completed(&[(0, Timeout)]);
    let episodes: Vec<_> = run.calls.iter().map(|call| call.episode).collect();
    assert_eq!(episodes, [0, 0, 0, 1, 1]);
}

#[tokio::test]
async fn a_reset_that_hangs_is_cancelled_by_the_next() {
    let run = run(declared(&[1, 2]), async |harness| {
        harness.send(&reset(1)).await;
        harness.next_episode().await;
        harness.asked().await;
        harness.reset(2).await;
    })
    .await;
    run.assert_completed(&[(0, Timeout)]);
}

#[tokio::test]
async fn a_late_reply_goes_to_nobody() {
    let run = run(declared(&[1]), async |harness| {
        let mut impatient = harness.reset(1).await;
        harness.begin_ping(&mut impatient).await;
        drop(impatient);
        let mut evaluator = harness.send(&frame(PING)).await;
        harness.answer(r#""late""#).await;
        harness.asked().await;
        harness.answer(r#""fresh""#).await;
        assert_eq!(evaluator.line().await, result(r#""fresh""#));
    })
    .await;
    run.assert_completed(&[]);
    assert_eq!(run.calls[1].reply, Reply::Result(r#""late""#.into()));
}

#[tokio::test]
async fn a_hang_that_a_limit_caused_is_blamed_on_the_limit() {
    let run = run(declared(&[1, 2]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        harness.begin_ping(&mut evaluator).await;
        harness.host.borrow_mut().over_limit = Some(death(OutOfMemory));
        harness.reset(2).await;
    })
    .await;
    run.assert_completed(&[(0, OutOfMemory)]);
}
