//! Bayesian optimisation with a kernel: how quickly does it lead to a function's maximum?

use std::time::Instant;

use parlatory_benchmarks::rollout::{RolloutLength, RolloutSpec, RolloutStart};
use parlatory_evaluator_base::Points;
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::stats::{mean, standardise};
use parlatory_gp::Grid;

use crate::record::{Rollout, Rollouts};
use crate::{Abort, Failure, GramBlocksFn, score};

pub(crate) fn run(spec: &RolloutSpec, gram: &mut GramBlocksFn<'_>) -> Result<Rollouts, Abort> {
    let results = spec.starts.iter().map(|s| (s.name.as_str(), optimise(s, spec.length, gram)));
    let (tasks, failures) = score::partition_results(results)?;
    let penalties = || failures.iter().map(|_| (spec.length.steps + 1) as f64);
    Ok(Rollouts {
        length: spec.length,
        regret_auc: mean(tasks.iter().map(|t| t.regret_auc).chain(penalties())),
        final_regret: mean(tasks.iter().map(|t| t.final_regret).chain(penalties())),
        successful_tasks: tasks.len(),
        failed_tasks: failures.len(),
        tasks,
        failures,
    })
}

fn optimise(
    start: &RolloutStart,
    length: RolloutLength,
    gram: &mut GramBlocksFn<'_>,
) -> Result<Rollout, Failure> {
    let started = Instant::now();
    let objective = &start.objective;
    let dimension = start.objective.dimension();
    let mut generator = Generator::new(start.seed);
    let mut draw = |count| Points::draw(count, dimension, || generator.unit());

    let mut x = draw(4 + 2 * dimension);
    let mut y: Vec<_> = x.iter().map(|point| objective.at(point)).collect();
    let initial_best = greatest(&y);
    let gap = (objective.maximum() - initial_best).max(1e-8);
    let regret = |y: &[f64]| (objective.maximum() - greatest(y)).max(0.0) / gap;

    let mut trace = vec![regret(&y)];
    for _ in 0..length.steps {
        let pool = draw(length.pool_size);
        let targets = standardise(&y, y.len());
        let fit = parlatory_gp::fit(gram(&x.stack(&pool), x.count())?, &targets, &Grid::EPISODE)?;
        let best = greatest(&targets);
        let gain = |&row: &usize| fit.predictions[row].expected_improvement(best);
        // `min_by` keeps the first of equals.
        let chosen = (0..pool.count()).min_by(|a, b| gain(b).total_cmp(&gain(a)));
        let chosen = chosen.expect("a pool has a point");
        x = x.stack(&pool.select(&[chosen]));
        y.push(objective.at(pool.point(chosen)));
        trace.push(regret(&y));
    }
    Ok(Rollout {
        task: start.name.clone(),
        regret_auc: mean(&trace[1..]),
        final_regret: regret(&y),
        initial_best,
        final_best: greatest(&y),
        trace,
        runtime_seconds: started.elapsed().as_secs_f64(),
    })
}

fn greatest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}
