//! The rules for calls that run the program as a whole process.

use parlatory_broker::{Breach, End, FaultKind};

use crate::harness::{declared, frame, run};

const ENDLESS: &str = r#"{"args":["for ever"]}"#;

fn call(method: &str, request: &str) -> String {
    frame(request).replace("handle", method)
}

#[tokio::test]
async fn executions_need_no_reset_and_count_towards_the_ceiling() {
    for (calls, is_allowed) in [(2, true), (3, false)] {
        let rules = parlatory_broker::Rules { ceiling: 2, ..declared(&[1]) };
        let run = run(rules, async |harness| {
            for _ in 0..calls {
                harness.send(&call("execute", "{}")).await.line().await;
            }
        })
        .await;
        match is_allowed {
            true => run.assert_completed(&[]),
            false => assert!(matches!(run.summary.end, End::Breach(Breach::Ceiling { .. }))),
        }
    }
}

#[tokio::test]
async fn a_bad_request_for_a_process_is_a_breach() {
    for (frame, code) in [(call("interact", "{}"), -32001), (call("execute", "[]"), -32602)] {
        run(declared(&[1]), async |harness| _ = harness.send(&frame).await.error(code).await).await;
    }
}

#[tokio::test]
async fn closing_the_connection_cancels_an_execution_and_spares_the_episode() {
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        let abandoned = harness.send(&call("execute", ENDLESS)).await;
        while harness.host.borrow().executions == 0 {
            tokio::task::yield_now().await;
        }
        drop(abandoned);
        harness.ping(&mut evaluator).await;

        // One that has only stopped writing still waits for its reply.
        let mut finished = harness.send(&call("execute", "{}")).await;
        finished.close().await;
        assert!(finished.line().await.contains(r#""result":0"#));
    })
    .await;
    run.assert_completed(&[]);
    let cancelled = &run.calls[1].reply;
    assert!(matches!(cancelled, parlatory_broker::Reply::Fault { kind: FaultKind::Timeout, .. }));
}
