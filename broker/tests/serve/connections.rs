//! No connection can hold up another.

use parlatory_broker::MAX_FRAME;

use crate::stage::{PING, declared, frame, reset, result, run, string};

#[tokio::test]
async fn idle_and_half_written_connections_hold_up_nobody() {
    let whole = frame(PING);
    let (head, tail) = whole.split_at(whole.len() - 1);
    let run = run(declared(&[1]), async |stage| {
        let _idle = stage.connect().await;
        let mut stalled = stage.send(head).await;
        drop(stage.send(head).await);

        let mut evaluator = stage.reset(1).await;
        stage.ping(&mut evaluator).await;

        stalled.send(tail).await;
        assert_eq!(stage.asked().await, PING);
        stage.answer("0").await;
        assert_eq!(stalled.line().await, result("0"));
    })
    .await;
    run.assert_completed(&[]);
    assert_eq!(run.summary.calls, 3);
}

#[tokio::test]
async fn stalled_frames_beyond_the_memory_budget_arrive_whole() {
    let request = |n| format!(r#"{{"op":"{n}","x":{}}}"#, string(MAX_FRAME * 5 / 8));
    let run = run(declared(&[1]), async |stage| {
        let mut evaluator = stage.reset(1).await;
        let mut stalled = Vec::new();
        for n in 0..3 {
            stalled.push(stage.send(frame(&request(n)).trim_end()).await);
        }
        stage.ping(&mut evaluator).await;
        for (n, mut connection) in stalled.into_iter().enumerate().rev() {
            connection.send("\n").await;
            assert!(stage.asked().await == request(n));
            stage.answer("0").await;
            assert_eq!(connection.line().await, result("0"));
        }
    })
    .await;
    run.assert_completed(&[]);
}

#[tokio::test]
async fn unread_replies_hold_up_nobody_and_arrive_whole() {
    // No two chunks are alike, so one that is lost or repeated shows.
    let chunks: Vec<_> = (0..40_000)
        .map(|n| format!("[{n},{}]", string(1000)))
        .collect();
    let value = format!("[{}]", chunks.join(","));
    let run = run(declared(&[1]), async |stage| {
        let mut evaluator = stage.reset(1).await;
        let mut deaf = [stage.connect().await, stage.connect().await];
        for connection in &mut deaf {
            stage.begin_ping(connection).await;
            stage.answer(&value).await;
        }
        stage.ping(&mut evaluator).await;
        for connection in &mut deaf {
            assert!(connection.line().await == result(&value));
        }
    })
    .await;
    run.assert_completed(&[]);
}

#[tokio::test]
async fn frames_on_one_connection_take_their_turns() {
    let run = run(declared(&[1, 2]), async |stage| {
        let mut evaluator = stage.reset(1).await;
        evaluator.send(&(frame(PING) + &reset(2))).await;
        stage.asked().await;
        stage.answer("0").await;
        stage.next_episode().await;
        stage.asked().await;
        stage.answer("1").await;
        assert_eq!(evaluator.line().await, result("0"));
        assert_eq!(evaluator.line().await, result("1"));
    })
    .await;
    run.assert_completed(&[]);
}

#[tokio::test]
async fn each_of_many_callers_gets_its_own_reply() {
    let request = |n| format!(r#"{{"op":"{n}"}}"#);
    let run = run(declared(&[1]), async |stage| {
        stage.reset(1).await;
        let mut callers = Vec::new();
        for n in 0..100 {
            let mut caller = stage.send(&frame(&request(n))).await;
            // An evaluator that has no more to say may still listen.
            caller.close().await;
            callers.push(caller);
        }
        for _ in &callers {
            let request = stage.asked().await;
            stage.answer(&request).await;
        }
        for (n, caller) in callers.iter_mut().enumerate() {
            assert_eq!(caller.line().await, result(&request(n)));
        }
    })
    .await;
    run.assert_completed(&[]);
}
