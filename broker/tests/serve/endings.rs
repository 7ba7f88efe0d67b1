//! How a run ends, and who is blamed for the call in flight.

use parlatory_broker::FaultKind::Timeout;
use parlatory_broker::{Breach, End, Reply, Stop};

use crate::harness::{PING, declared, frame, reset, run, run_until};

#[tokio::test]
async fn a_call_in_flight_is_a_timeout_unless_the_run_was_interrupted() {
    for (stop, faults) in [
        (Stop::EvaluatorExited, &[(0, Timeout)][..]),
        (Stop::WallClock, &[(0, Timeout)]),
        (Stop::Interrupted, &[]),
    ] {
        let run = run_until(stop, declared(&[1]), async |harness| {
            let mut evaluator = harness.reset(1).await;
            harness.begin_ping(&mut evaluator).await;
        })
        .await;
        assert!(matches!(run.summary.end, End::Stopped(found) if found == stop));
        assert!(run.summary.in_flight.is_some());
        assert_eq!(run.faults(), faults);
        assert_eq!(run.calls[1].reply == Reply::Unanswered, faults.is_empty());
    }
}

#[tokio::test]
async fn an_evaluator_that_runs_out_of_time_by_itself_leaves_no_fault() {
    let run = run_until(Stop::WallClock, declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        harness.ping(&mut evaluator).await;
    })
    .await;
    assert_eq!(run.faults(), []);
    assert_eq!(run.summary.in_flight, None);
    let last = run.summary.last_call.unwrap();
    assert_eq!((&*last.request, last.reply.as_deref()), (PING, Some("true")));
}

#[tokio::test]
async fn frames_sent_just_before_the_exit_are_checked() {
    let exit_after = async |frames: String| {
        run(declared(&[1]), async |harness| {
            harness.reset(1).await;
            harness.send_unnoticed(&frames);
        })
        .await
    };
    let kept = exit_after(frame(PING) + &frame(PING) + "{").await;
    kept.assert_completed(&[(0, Timeout)]);
    assert_eq!(kept.summary.calls, 3);

    let end = exit_after(frame(PING) + &reset(9)).await.summary.end;
    assert!(matches!(end, End::Breach(Breach::UndeclaredReset { .. })), "{end:?}");
}

#[tokio::test]
async fn a_breach_does_not_wait_for_the_candidate_or_blame_it() {
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        harness.begin_ping(&mut evaluator).await;
        harness.send(&reset(9)).await.error(-32001).await;
        assert_eq!(evaluator.line().await, "");
    })
    .await;
    assert!(matches!(run.summary.end, End::Breach(_)));
    assert_eq!(run.faults(), []);
    assert_eq!(run.calls[1].reply, Reply::Unanswered);
}

#[tokio::test]
async fn an_episode_that_cannot_start_is_the_hosts_failure() {
    let run = run(declared(&[1, 2]), async |harness| {
        harness.reset(1).await;
        harness.host.borrow_mut().cannot_start = true;
        assert_eq!(harness.send(&reset(2)).await.line().await, "");
    })
    .await;
    assert!(matches!(&run.summary.end, End::Host(error) if error.to_string() == "no jail"));
    assert_eq!(run.faults(), []);
    assert_eq!(run.calls[1].reply, Reply::Unanswered);
}

#[tokio::test]
async fn a_transcript_that_fails_ends_the_run_and_has_no_gap() {
    let run = run(declared(&[1, 2]), async |harness| {
        harness.host.borrow_mut().transcript_fails_at = Some(1);
        let mut evaluator = harness.reset(1).await;
        harness.begin_ping(&mut evaluator).await;
        assert_eq!(harness.send(&reset(2)).await.line().await, "");
    })
    .await;
    assert!(matches!(&run.summary.end, End::Host(error) if error.to_string() == "no space"));
    assert_eq!((run.summary.calls, run.calls.len()), (3, 1));
}
