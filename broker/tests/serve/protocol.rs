//! The ceiling and the resets.

use parlatory_broker::{Breach, End, Reply, Resets, Rules, Seed};

use crate::harness::{PING, Run, declared, frame, reset, run};

/// Plays `seeds`, each on a connection of its own.
async fn reset_with(rules: Rules, seeds: &[u64]) -> Run {
    run(rules, async |harness| {
        for &seed in seeds {
            harness.reset(seed).await;
        }
    })
    .await
}

/// Plays `seeds`, then sends `last`, which must be refused.
async fn breach(rules: Rules, seeds: &[u64], last: &str) -> Breach {
    let run = run(rules, async |harness| {
        for &seed in seeds {
            harness.reset(seed).await;
        }
        harness.send(last).await.error(-32001).await;
    })
    .await;
    assert_eq!(run.starts.len(), seeds.len());
    let refused = &run.calls[seeds.len()].reply;
    assert!(matches!(refused, Reply::Refused { code: -32001, .. }));
    match run.summary.end {
        End::Breach(breach) => breach,
        end => panic!("{end:?} is no breach"),
    }
}

#[tokio::test]
async fn the_ceiling_counts_resets_and_spans_connections() {
    let rules = Rules { ceiling: 3, ..declared(&[1]) };
    let run = run(rules, async |harness| {
        harness.reset(1).await;
        for _ in 0..2 {
            let mut evaluator = harness.connect().await;
            harness.ping(&mut evaluator).await;
        }
        harness.send(&frame(PING)).await.error(-32001).await;
        assert_eq!(harness.worker().line().await, "");
    })
    .await;
    assert!(matches!(run.summary.end, End::Breach(Breach::Ceiling { ceiling: 3 })));
    assert_eq!(run.summary.calls, 4);
}

#[tokio::test]
async fn each_reset_starts_a_process_and_the_first_may_be_replayed() {
    for seeds in [&[5, 5, 6][..], &[5, 5, 6, 5]] {
        let run = reset_with(declared(&[5, 5, 6]), seeds).await;
        run.assert_completed(&[]);
        let seeds: Vec<_> = seeds.iter().copied().map(Seed::from).collect();
        assert_eq!(run.starts, seeds);
        assert_eq!(run.summary.resets, seeds);
        for (episode, (call, seed)) in (0..).zip(run.calls.into_iter().zip(seeds)) {
            assert_eq!((call.episode, call.reset), (episode, Some(seed)));
        }
    }
}

#[tokio::test]
async fn a_reset_out_of_sequence_is_a_breach() {
    let wrong = |index, expected, sent| Breach::WrongSeed {
        index,
        expected: Seed::from(expected),
        sent: Seed::from(sent),
    };
    for (before, seed, expected) in [
        (&[][..], 6, wrong(0, 5, 6)),
        (&[5, 6], 6, Breach::UndeclaredReset { declared: 2, sent: Seed::from(6) }),
        (&[5, 6, 5], 6, Breach::SurplusReset { allowed: 3 }),
    ] {
        assert_eq!(breach(declared(&[5, 6]), before, &reset(seed)).await, expected);
    }
}

#[tokio::test]
async fn a_call_before_the_first_reset_is_a_breach() {
    let found = breach(declared(&[5]), &[], &frame(PING)).await;
    assert_eq!(found, Breach::CallBeforeReset);
}

#[tokio::test]
async fn resets_that_were_never_made_are_reported_missing() {
    let owed = async |seeds| reset_with(declared(&[5, 6]), seeds).await.summary.unmet;
    assert_eq!(owed(&[]).await, Some(Breach::NoCall));
    let (made, declared) = (1, 2);
    assert_eq!(owed(&[5]).await, Some(Breach::MissingResets { made, declared }));
}

#[tokio::test]
async fn open_resets_are_bounded_and_have_seed_zero() {
    let open = || Rules { resets: Resets::Open { limit: 2 }, ..declared(&[]) };
    reset_with(open(), &[0]).await.assert_completed(&[]);
    let surplus = breach(open(), &[0, 0], &reset(0)).await;
    assert_eq!(surplus, Breach::SurplusReset { allowed: 2 });
    let wrong = breach(open(), &[0], &reset(1)).await;
    assert!(matches!(wrong, Breach::WrongSeed { index: 1, .. }));
}
