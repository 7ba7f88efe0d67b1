//! Raw bytes after a frame, in both directions.

use std::os::unix::fs::FileExt;

use parlatory_broker::{FaultKind, MAX_FRAME, Reply};

use crate::harness::{Harness, PING, declared, frame, result, run};

const VALUE: &str = r#"{"op":"a","data":{"$attachment":0}}"#;

fn announcing(request: &str, lengths: &str) -> String {
    frame(request).replacen('{', &format!(r#"{{"attachments":{lengths},"#), 1)
}

async fn answer_with(harness: &mut Harness, raw: &[u8], length: usize) {
    harness.buffer().write_all_at(raw, MAX_FRAME as u64).unwrap();
    harness.reply(&format!(r#""attachments":[{length}],"result":{VALUE}"#)).await;
}

#[tokio::test]
async fn raw_bytes_cross_both_ways_and_are_recorded() {
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        // A stalled attachment holds up no other connection.
        let mut slow = harness.send(&(announcing(VALUE, "[4]") + "a\n")).await;
        harness.ping(&mut evaluator).await;
        slow.send("b\n").await;
        let line = harness.worker().line().await;
        assert_eq!(line, format!("{{\"id\":2,\"attachments\":[4],\"request\":{VALUE}}}\n"));
        let mut raw = [0; 4];
        harness.buffer().read_exact_at(&mut raw, 0).unwrap();
        assert_eq!(&raw, b"a\nb\n");

        harness.buffer().write_all_at(b"cd\n", MAX_FRAME as u64).unwrap();
        let reply = format!("{{\"id\":2,\"attachments\":[3],\"result\":{VALUE}}}\n");
        harness.worker().send(&reply).await;
        let expected = result(VALUE).replace(r#""result""#, r#""attachments":[3],"result""#);
        assert_eq!([slow.line().await, slow.line().await], [expected, "cd\n".into()]);
    })
    .await;
    run.assert_completed(&[]);
    assert_eq!(run.calls[2].request.attachments.bytes(), "a\nb\n");
    assert!(matches!(&run.calls[2].reply, Reply::Result(it) if it.attachments.bytes() == "cd\n"));
}

#[tokio::test]
async fn a_plain_evaluator_gets_base64_if_that_fits() {
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        harness.begin_ping(&mut evaluator).await;
        answer_with(harness, b"raw", 3).await;
        assert_eq!(evaluator.line().await, result(r#"{"op":"a","data":"cmF3"}"#));

        harness.begin_ping(&mut evaluator).await;
        answer_with(harness, b"", MAX_FRAME / 4 * 3).await;
        evaluator.fault("oversize_reply").await;
    })
    .await;
    run.assert_completed(&[(0, FaultKind::OversizeReply)]);
}

#[tokio::test]
async fn a_packed_list_is_checked_and_sent_only_to_whoever_asks() {
    const PACKED: &str = r#"{"$attachment":[0,"float64",1]}"#;
    async fn answer(harness: &mut Harness, number: f64) {
        harness.asked().await;
        harness.buffer().write_all_at(&number.to_le_bytes(), MAX_FRAME as u64).unwrap();
        harness.reply(&format!(r#""attachments":[8],"result":{PACKED}"#)).await;
    }
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        evaluator.send(&announcing(PING, "[]")).await;
        answer(harness, 1e-7).await;
        assert_eq!(evaluator.line().await, result("[1e-07]"));

        let asking = announcing(PING, "[]").replace(r#""request""#, r#""packed":true,"request""#);
        evaluator.send(&asking).await;
        answer(harness, f64::from_le_bytes(*b"1234567\n")).await;
        assert!(evaluator.line().await.contains(PACKED));
        assert_eq!(evaluator.line().await, "1234567\n");

        evaluator.send(&asking).await;
        answer(harness, f64::NAN).await;
        evaluator.fault("invalid_reply").await;

        let request = format!(r#"{{"op":"a","x":{PACKED}}}"#);
        evaluator.send(&(announcing(&request, "[3]") + "abc")).await;
        assert!(evaluator.error(-32600).await.to_string().contains("as many numbers"));
    })
    .await;
    assert_eq!(run.calls.len(), 4);
}

#[tokio::test]
async fn a_frame_and_its_attachments_share_one_bound() {
    run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        evaluator.send(&announcing(PING, "[]")).await;
        harness.asked().await;
        answer_with(harness, b"", MAX_FRAME - 50).await;
        evaluator.fault("oversize_reply").await;

        evaluator.send(&announcing(VALUE, &format!("[{}]", MAX_FRAME - 50))).await;
        assert!(evaluator.error(-32600).await.to_string().contains("longer than"));
    })
    .await;
}
