//! What a frame carries, and how large it may be.

use parlatory_broker::{BadFrame, Breach, End, FaultKind, MAX_FRAME, Reply};

use crate::harness::{PING, declared, frame, result, run, string};

#[tokio::test]
async fn values_and_ids_pass_byte_for_byte() {
    let value = format!(
        r#"[ -0.0,5e-324, 0.10000000000000000001,1E+2,{},"\ud800\u00e9é\/"]"#,
        "9".repeat(5000)
    );
    let request = format!(r#"{{"x" : {value}, "op":"echo"}}"#);
    let with_id = |frame: String| frame.replacen(r#""id":1"#, r#""id":"\u0061""#, 1);
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        evaluator.send(&with_id(frame(&request))).await;
        assert_eq!(harness.asked().await, request);
        harness.answer(&value).await;
        assert_eq!(evaluator.line().await, with_id(result(&value)));
    })
    .await;
    run.assert_completed(&[]);
    assert_eq!(run.calls[1].request.json, request);
    assert_eq!(run.calls[1].reply, Reply::Result(value.into()));
}

#[tokio::test]
async fn a_request_may_fill_a_frame_and_no_more() {
    let request = |value: &str| format!(r#"{{"op":"a","x":{value}}}"#);
    let room = MAX_FRAME - frame(&request("")).len();
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        let largest = request(&string(room));
        evaluator.send(&frame(&largest)).await;
        assert!(harness.asked().await == largest);
        harness.answer("0").await;
        assert_eq!(evaluator.line().await, result("0"));

        evaluator.send(&frame(&request(&string(room + 1)))).await;
        assert!(evaluator.error(-32600).await["id"].is_null());
    })
    .await;
    let end = run.summary.end;
    assert!(matches!(end, End::Breach(Breach::BadFrame(BadFrame::TooLong))), "{end:?}");
}

#[tokio::test]
async fn a_reply_may_fill_a_frame_and_no_more() {
    let room = MAX_FRAME - result("").len();
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        harness.begin_ping(&mut evaluator).await;
        harness.answer(&string(room)).await;
        assert!(evaluator.line().await == result(&string(room)));

        harness.begin_ping(&mut evaluator).await;
        harness.answer(&string(room + 1)).await;
        evaluator.fault("oversize_reply").await;
    })
    .await;
    run.assert_completed(&[(0, FaultKind::OversizeReply)]);
}

#[tokio::test]
async fn a_reply_that_never_ends_is_cut_off() {
    let run = run(declared(&[1]), async |harness| {
        let mut evaluator = harness.reset(1).await;
        harness.begin_ping(&mut evaluator).await;
        harness.worker().send(&" ".repeat(MAX_FRAME + 1)).await;
        evaluator.fault("oversize_reply").await;
    })
    .await;
    run.assert_completed(&[(0, FaultKind::OversizeReply)]);
}

#[tokio::test]
async fn a_bad_frame_gets_its_json_rpc_code_and_ends_the_run() {
    for (text, code, id) in [
        ("\n".to_owned(), -32700, None),
        (frame(r#"{"op":"a","x":NaN}"#), -32700, None),
        (frame(PING).replace("2.0", "1.0"), -32600, Some(1)),
        (frame(PING).replace("handle", "eval"), -32601, Some(1)),
        (frame("{}"), -32602, Some(1)),
    ] {
        let run = run(declared(&[1]), async |harness| {
            let mut evaluator = harness.reset(1).await;
            evaluator.send(&text).await;
            assert_eq!(evaluator.error(code).await["id"].as_u64(), id);
            assert_eq!(evaluator.line().await, "");
            assert_eq!(harness.worker().line().await, "");
        })
        .await;
        assert!(matches!(run.summary.end, End::Breach(Breach::BadFrame(_))));
        assert_eq!(run.summary.calls, 1);
    }
}
