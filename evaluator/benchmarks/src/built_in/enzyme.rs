//! Enzyme kinetics: noisy measurements of a reaction's rate.

use std::ops::RangeInclusive;

use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::stats::{deviation, mean};
use parlatory_evaluator_base::{InputError, Points};

use super::laws::{Constants, ReactionConditions};
use crate::Result;
use crate::manifest::EpisodeSeeds;
use crate::{BenchmarkOptions, Episode, ProtocolError};

/// The option that adds the worst episode to the score.
pub const WORST_WEIGHT: &str = "worst_domain_weight";

/// The number of sets of constants that a law's episodes cycle through.
const VERSIONS: usize = 3;
const POINTS: RangeInclusive<usize> = 1..=2_000;
/// The most points in all episodes of one law. The evaluator holds them all in memory.
const LAW_POINTS: usize = 100_000;

struct EnzymeOptions {
    fitted: usize,
    queries: usize,
    noise: f64,
}

impl EnzymeOptions {
    fn of(options: &BenchmarkOptions) -> Result<Self> {
        Ok(Self {
            fitted: options.count("train_points", POINTS)?,
            queries: options.count("test_points", POINTS)?,
            noise: options.real("noise_level", 0..=1)?,
        })
    }
}

/// Checks the options, and writes `0` as `0.0` so that both have one digest.
pub fn normalise_options(options: &mut BenchmarkOptions) -> Result<()> {
    let settings = EnzymeOptions::of(options)?;
    let episodes = options.episodes_per_family.unwrap_or(1);
    if episodes * (settings.fitted + settings.queries) > LAW_POINTS {
        return Err(ProtocolError::Episodes(InputError::new(format!(
            "a law's episodes would have more than {LAW_POINTS} points; \
             ask for fewer episodes or points"
        ))));
    }
    options.own["noise_level"] = settings.noise.into();
    options.own[WORST_WEIGHT] = options.real(WORST_WEIGHT, 0..=100)?.into();
    Ok(())
}

pub fn episode(seeds: &EpisodeSeeds<'_>, options: &BenchmarkOptions) -> Episode {
    let settings = EnzymeOptions::of(options).expect("the options were checked");
    let version = format!("v{}", seeds.index % VERSIONS);
    let constants = Constants::draw(&mut Generator::new(seeds.family_seed_for(&version)));
    let mut inputs = Generator::new(seeds.seed());
    let count = settings.fitted + settings.queries;
    let x = Points::draw(count, ReactionConditions::INPUTS, || inputs.unit());

    let mut errors = Generator::new(seeds.seed_for("noise"));
    let measure = |point| {
        constants.rate(seeds.family, ReactionConditions::at(point))
            * (1.0 + settings.noise * errors.normal())
    };
    let rates: Vec<_> = x.iter().map(measure).collect();
    let (fit, queries) = rates.split_at(settings.fitted);
    let centre = mean(fit);
    let scale = deviation(fit).max(0.1 * centre.abs()).max(1e-6);
    let scaled = |rates: &[f64]| rates.iter().map(|rate| (rate - centre) / scale).collect();
    Episode {
        name: seeds.name.clone(),
        x,
        fit_y: scaled(fit),
        query_y: scaled(queries),
        fold: None,
        custom: None,
    }
}
