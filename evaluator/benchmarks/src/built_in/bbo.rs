//! Predictive black-box optimisation: test functions in disguise.

use parlatory_evaluator_base::Points;
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::stats::standardise;

use crate::manifest::Draw;
use crate::rollout::{self, Objective};
use crate::{Episode, Options};

const QUERIES: usize = 32;

pub fn episode(draw: &Draw<'_>, _: &Options) -> Episode {
    let objective = Objective::new(draw.family, draw.seed());
    let fitted = 8 + 2 * objective.dimension();
    let mut generator = Generator::new(draw.seed_for("predictive"));
    let x = Points::draw(fitted + QUERIES, objective.dimension(), || generator.unit());
    let values: Vec<_> = x.iter().map(|point| objective.at(point)).collect();
    let mut fit_y = standardise(&values, fitted);
    Episode {
        name: draw.name.clone(),
        x,
        query_y: fit_y.split_off(fitted),
        fit_y,
        fold: None,
    }
}

pub fn rollout(draw: &Draw<'_>) -> rollout::Start {
    rollout::Start {
        name: draw.name.clone(),
        objective: Objective::new(draw.family, draw.seed()),
        seed: draw.seed_for("bo"),
    }
}
