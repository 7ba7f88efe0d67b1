use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::testing::seeded;

#[derive(Clone, Debug)]
enum Step {
    /// A reset with the seed that the rules expect.
    Reset,
    /// A reset with a seed that may be any.
    Guess(u64),
    Call,
    Fail(FaultKind),
}

fn rules(ceiling: u64, resets: Resets, on_fault: OnFault) -> Rules {
    Rules { ceiling, resets, reset_timeout: None, call_timeout: None, longest_call: None, on_fault }
}

fn any_resets() -> impl Strategy<Value = Resets> {
    prop_oneof![
        vec((0..3u64).prop_map(Seed::from), 1..5).prop_map(Resets::Declared),
        (0..5u64).prop_map(|limit| Resets::Open { limit }),
    ]
}

fn any_fault() -> impl Strategy<Value = Step> {
    use FaultKind::*;
    select(&[Exception, Exception, Exited, Timeout][..]).prop_map(Step::Fail)
}

/// Every seed that a run may use, in order.
fn permitted(resets: &Resets) -> Vec<Seed> {
    match resets {
        Resets::Declared(seeds) => [&seeds[..], &seeds[..1]].concat(),
        Resets::Open { limit } => vec![Seed::from(0); *limit as usize],
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_run_lasts_exactly_as_long_as_it_keeps_the_rules(
        ceiling in 1..16u64,
        resets in any_resets(),
        steps in vec(
            prop_oneof![
                4 => Just(Step::Reset),
                1 => (0..3u64).prop_map(Step::Guess),
                3 => Just(Step::Call),
            ],
            0..16,
        ),
    ) {
        let permitted = permitted(&resets);
        let is_repeat = |made| matches!(&resets, Resets::Declared(seeds) if seeds.len() == made);
        let mut rule_state = RuleState::new(rules(ceiling, resets.clone(), OnFault::Episode));
        let (mut calls, mut made) = (0, 0);
        for step in steps {
            let due = permitted.get(made).cloned();
            let sent = match step {
                Step::Reset => Some(due.clone().unwrap_or(Seed::from(0))),
                Step::Guess(seed) => Some(Seed::from(seed)),
                _ => None,
            };
            let (position, allowed) = rule_state.admit(Method::Handle, sent.as_ref());
            calls += 1;
            let index = made as u64;
            let breach = match (sent, due) {
                _ if calls > ceiling => Some(Breach::Ceiling { ceiling }),
                (None, _) => (made == 0).then_some(Breach::CallBeforeReset),
                (Some(_), None) => Some(Breach::SurplusReset { allowed: index }),
                (Some(sent), Some(expected)) if sent != expected && is_repeat(made) => {
                    Some(Breach::UndeclaredReset { declared: index, sent })
                }
                (Some(sent), Some(expected)) if sent != expected => {
                    Some(Breach::WrongSeed { index, expected, sent })
                }
                (Some(_), Some(_)) => {
                    made += 1;
                    None
                }
            };
            prop_assert_eq!(&allowed.err(), &breach);
            prop_assert_eq!(position.index, calls - 1);
            prop_assert_eq!(position.episode, made.saturating_sub(1) as u64);
            if breach.is_some() {
                break;
            }
        }

        let owed = match resets {
            _ if calls == 0 => Some(Breach::NoCall),
            Resets::Declared(seeds) if made < seeds.len() => {
                Some(Breach::MissingResets { made: made as u64, declared: seeds.len() as u64 })
            }
            _ => None,
        };
        prop_assert_eq!(rule_state.unmet(), owed);
        let (counted, seeds, _) = rule_state.finish();
        prop_assert_eq!((counted, &seeds[..]), (calls, &permitted[..made]));
    }

    #[test]
    fn a_fault_costs_its_episode_and_the_first_cause_wins(
        on_fault in select(&[OnFault::Episode, OnFault::Void][..]),
        steps in vec(prop_oneof![1 => Just(Step::Reset), 2 => any_fault()], 0..24),
    ) {
        let seeds: Vec<_> = (100..125).map(Seed::from).collect();
        let mut rule_state = RuleState::new(rules(100, Resets::Declared(seeds.clone()), on_fault));
        rule_state.admit(Method::Handle, Some(&seeds[0])).1.unwrap();
        let (mut episode, mut cause, mut faults) = (0, None, Vec::new());
        for (number, step) in steps.into_iter().enumerate() {
            if let Step::Fail(kind) = step {
                let detail = number.to_string();
                let reply = match (kind, cause) {
                    (FaultKind::Exception, None) => rule_state.raised(episode, detail.clone(), ""),
                    (FaultKind::Exception, Some(_)) => continue,
                    _ => rule_state.lose(episode, &Death::new(kind, &detail)),
                };
                prop_assert_eq!(kind_of(reply), cause.or(Some(kind)));
                if cause.is_none() {
                    let seed = seeds[episode as usize].clone();
                    faults.push(Fault { episode, seed, kind, detail });
                    cause = (kind != FaultKind::Exception).then_some(kind);
                }
            } else {
                (episode, cause) = (episode + 1, None);
                rule_state.admit(Method::Handle, Some(&seeds[episode as usize])).1.unwrap();
            }
            prop_assert_eq!(rule_state.already_lost(episode).and_then(kind_of), cause);
            let first_loss = faults.iter().find(|fault| fault.kind != FaultKind::Exception);
            prop_assert_eq!(rule_state.void(), first_loss.filter(|_| on_fault == OnFault::Void));
        }
        prop_assert_eq!(rule_state.finish().2.faults, faults);
    }
}

fn kind_of(reply: Reply) -> Option<FaultKind> {
    match reply {
        Reply::Fault { kind, .. } => Some(kind),
        _ => None,
    }
}

#[test]
fn the_policy_times_only_what_the_evaluator_does_not() {
    let [reset_timeout, call_timeout, asked] = [1, 2, 3].map(|s| Some(Duration::from_secs(s)));
    let rule_state = RuleState::new(Rules {
        reset_timeout,
        call_timeout,
        ..rules(1, Resets::Open { limit: 1 }, OnFault::Episode)
    });
    assert_eq!(rule_state.time_limit(true, None), reset_timeout);
    assert_eq!(rule_state.time_limit(false, None), call_timeout);
    assert_eq!(rule_state.time_limit(false, asked), asked);
}
