//! A fault costs one episode.

use parlatory_broker::FaultKind::{Exception, Exited, InvalidReply, OutOfMemory, Signal};
use parlatory_broker::{End, FaultKind, OnFault, Rules};

use crate::harness::{Harness, PING, Run, death, declared, frame, result, run, string};

const RAISED: &str = r#""error":"KeyError: 1","traceback":"Traceback\nKeyError: 1""#;

/// Has `misbehave` meet a call, and checks that this costs the rest of that episode and no more.
async fn costs_an_episode(kind: FaultKind, misbehave: impl AsyncFnOnce(&mut Harness)) -> Run {
    let name = serde_json::to_value(kind).unwrap();
    let name = name.as_str().unwrap();
    let run = run(declared(&[1, 2]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        harness.begin_ping(&mut evaluator).await;
        misbehave(harness).await;
        evaluator.fault(name).await;
        assert_eq!(harness.worker().line().await, "");
        evaluator.send(&frame(PING)).await;
        assert!(evaluator.fault(name).await.contains("reset required"));

        harness.reset(2).await;
        harness.ping(&mut evaluator).await;
    })
    .await;
    run.assert_completed(&[(0, kind)]);
    run
}

#[tokio::test]
async fn an_exception_is_recorded_and_the_process_carries_on() {
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        harness.begin_ping(&mut evaluator).await;
        harness.reply(RAISED).await;
        assert_eq!(evaluator.fault("exception").await, "KeyError: 1");
        harness.ping(&mut evaluator).await;
    })
    .await;
    run.assert_completed(&[(0, Exception)]);
    assert_eq!(run.summary.faults[0].detail, "Traceback\nKeyError: 1");
}

#[tokio::test]
async fn a_death_is_noticed_though_the_channel_stays_open() {
    let run = costs_an_episode(Signal, async |harness| harness.kill(Signal)).await;
    assert_eq!(run.summary.faults[0].detail, "at length");
}

#[tokio::test]
async fn a_death_explains_half_a_reply() {
    costs_an_episode(Exited, async |harness| {
        harness.worker().send(r#"{"id":1,"res"#).await;
        harness.worker().close().await;
        harness.kill(Exited);
    })
    .await;
}

#[tokio::test]
async fn closing_the_channel_and_living_on_is_an_invalid_reply() {
    costs_an_episode(InvalidReply, async |harness| harness.worker().close().await).await;
}

#[tokio::test]
async fn bad_bytes_are_an_invalid_reply() {
    for text in [
        "hello\n",
        "{\"id\":1,\"result\":NaN}\n",
        "{\"id\":0,\"result\":0}\n",
        "{\"id\":1,\"result\":0}\n{\"id\":2,\"result\":0}\n",
    ] {
        costs_an_episode(InvalidReply, async |harness| harness.worker().send(text).await).await;
    }
}

#[tokio::test]
async fn a_limit_that_was_passed_overrules_a_good_reply() {
    costs_an_episode(OutOfMemory, async |harness| {
        harness.host.borrow_mut().over_limit = Some(death(OutOfMemory));
        harness.answer("0").await;
    })
    .await;
}

#[tokio::test]
async fn a_reply_before_a_death_counts_and_the_next_call_fails() {
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        harness.begin_ping(&mut evaluator).await;
        harness.answer("0").await;
        harness.kill(Exited);
        assert_eq!(evaluator.line().await, result("0"));
        evaluator.send(&frame(PING)).await;
        assert_eq!(evaluator.fault("exited").await, "in short");
    })
    .await;
    run.assert_completed(&[(0, Exited)]);
}

#[tokio::test]
async fn a_death_is_noticed_while_a_request_is_being_written() {
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        let request = format!(r#"{{"op":{}}}"#, string(8 << 20));
        evaluator.send(&frame(&request)).await;
        harness.worker().peek().await;
        harness.kill(Signal);
        evaluator.fault("signal").await;
    })
    .await;
    run.assert_completed(&[(0, Signal)]);
}

#[tokio::test]
async fn under_void_any_fault_but_an_exception_ends_the_run() {
    let rules = Rules { on_fault: OnFault::Void, ..declared(&[1, 2]) };
    let run = run(rules, async |harness| {
        let mut evaluator = harness.reset(1).await;
        harness.begin_ping(&mut evaluator).await;
        harness.reply(RAISED).await;
        evaluator.fault("exception").await;
        harness.begin_ping(&mut evaluator).await;
        harness.kill(Signal);
        evaluator.fault("signal").await;
        assert_eq!(evaluator.line().await, "");
    })
    .await;
    assert!(matches!(run.summary.end, End::Void(fault) if fault.kind == Signal));
}
