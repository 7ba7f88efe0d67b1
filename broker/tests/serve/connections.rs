//! No connection can block another.

use parlatory_broker::MAX_FRAME;

use crate::harness::{PING, declared, frame, reset, result, run, string};

#[tokio::test]
async fn idle_and_half_written_connections_block_no_other() {
    let whole = frame(PING);
    let (head, tail) = whole.split_at(whole.len() - 1);
    let run = run(declared(&[1]), async |harness| {
        let _idle = harness.connect().await;
        let mut stalled = harness.send(head).await;
        drop(harness.send(head).await);

        let mut evaluator = harness.reset(1).await;
        harness.ping(&mut evaluator).await;

        stalled.send(tail).await;
        assert_eq!(harness.asked().await, PING);
        harness.answer("0").await;
        assert_eq!(stalled.line().await, result("0"));
    })
    .await;
    run.assert_completed(&[]);
    assert_eq!(run.summary.calls, 3);
}

#[tokio::test]
async fn stalled_frames_beyond_the_memory_budget_arrive_whole() {
    let request = |n| format!(r#"{{"op":"{n}","x":{}}}"#, string(MAX_FRAME * 5 / 8));
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        let mut stalled = Vec::new();
        for n in 0..3 {
            stalled.push(harness.send(frame(&request(n)).trim_end()).await);
        }
        harness.ping(&mut evaluator).await;
        for (n, mut connection) in stalled.into_iter().enumerate().rev() {
            connection.send("\n").await;
            assert!(harness.asked().await == request(n));
            harness.answer("0").await;
            assert_eq!(connection.line().await, result("0"));
        }
    })
    .await;
    run.assert_completed(&[]);
}

#[tokio::test]
async fn unread_replies_block_no_other_and_arrive_whole() {
    // No two chunks are alike, so one that is lost or repeated shows.
    let chunks: Vec<_> = (0..40_000).map(|n| format!("[{n},{}]", string(1000))).collect();
    let value = format!("[{}]", chunks.join(","));
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        let mut deaf = [harness.connect().await, harness.connect().await];
        for connection in &mut deaf {
            harness.begin_ping(connection).await;
            harness.answer(&value).await;
        }
        harness.ping(&mut evaluator).await;
        for connection in &mut deaf {
            assert!(connection.line().await == result(&value));
        }
    })
    .await;
    run.assert_completed(&[]);
}

#[tokio::test]
async fn frames_on_one_connection_take_their_turns() {
    let run = run(declared(&[1, 2]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        evaluator.send(&(frame(PING) + &reset(2))).await;
        harness.asked().await;
        harness.answer("0").await;
        harness.next_episode().await;
        harness.asked().await;
        harness.answer("1").await;
        assert_eq!(evaluator.line().await, result("0"));
        assert_eq!(evaluator.line().await, result("1"));
    })
    .await;
    run.assert_completed(&[]);
}

#[tokio::test]
async fn each_of_many_callers_gets_its_own_reply() {
    let request = |n| format!(r#"{{"op":"{n}"}}"#);
    let run = run(declared(&[1]), async |harness| {
        harness.reset(1).await;
        let mut callers = Vec::new();
        for n in 0..100 {
            let mut caller = harness.send(&frame(&request(n))).await;
            // An evaluator that has no more to say may still listen.
            caller.close().await;
            callers.push(caller);
        }
        for _ in &callers {
            let request = harness.asked().await;
            harness.answer(&request).await;
        }
        for (n, caller) in callers.iter_mut().enumerate() {
            assert_eq!(caller.line().await, result(&request(n)));
        }
    })
    .await;
    run.assert_completed(&[]);
}
