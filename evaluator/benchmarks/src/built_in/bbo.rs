//! Predictive black-box optimisation, on randomly transformed test functions.

use parlatory_evaluator_base::Points;
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::stats::standardise;

use crate::manifest::EpisodeSeeds;
use crate::rollout::{self, Objective};
use crate::{BenchmarkOptions, Episode};

const QUERIES: usize = 32;

pub fn episode(seeds: &EpisodeSeeds<'_>, _: &BenchmarkOptions) -> Episode {
    let objective = Objective::new(seeds.family, seeds.seed());
    let fitted = 8 + 2 * objective.dimension();
    let mut generator = Generator::new(seeds.seed_for("predictive"));
    let x = Points::draw(fitted + QUERIES, objective.dimension(), || generator.unit());
    let values: Vec<_> = x.iter().map(|point| objective.at(point)).collect();
    let mut fit_y = standardise(&values, fitted);
    Episode {
        name: seeds.name.clone(),
        x,
        query_y: fit_y.split_off(fitted),
        fit_y,
        fold: None,
        custom: None,
    }
}

pub fn rollout(seeds: &EpisodeSeeds<'_>) -> rollout::RolloutStart {
    rollout::RolloutStart {
        name: seeds.name.clone(),
        objective: Objective::new(seeds.family, seeds.seed()),
        seed: seeds.seed_for("bo"),
    }
}
