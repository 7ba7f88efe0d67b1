//! Forecasts of NOAA's monthly gas records.

use parlatory_evaluator_base::Points;
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::stats::{deviation, standardise};
use parlatory_tables::Dataset;

use super::resource;
use crate::manifest::EpisodeSeeds;
use crate::{BenchmarkOptions, Episode};

const MIN_FIT_MONTHS: usize = 216;

/// The most noise that is added to the fit targets, as a share of their deviation.
const MAX_NOISE: f64 = 0.04;

pub const RECORDS: &[(&str, &str)] = &[
    ("co2", resource!("greenhouse/co2.csv")),
    ("ch4", resource!("greenhouse/ch4.csv")),
    ("n2o", resource!("greenhouse/n2o.csv")),
    ("sf6", resource!("greenhouse/sf6.csv")),
    ("cfc12", resource!("greenhouse/cfc12.csv")),
    ("cfc11", resource!("greenhouse/cfc11.csv")),
];

/// Cuts a record at a random month, half the time with time reversed, and asks for what follows.
pub fn episode(seeds: &EpisodeSeeds<'_>, options: &BenchmarkOptions) -> Episode {
    let horizon = options.horizon_months.expect("the manifest has a default");
    let mut values = record(seeds.family);
    let mut generator = Generator::new(seeds.seed());
    let fitted = MIN_FIT_MONTHS + generator.below(values.len() - horizon - MIN_FIT_MONTHS + 1);
    if generator.below(2) == 1 {
        values.reverse();
    }
    let share = generator.uniform(0.0, MAX_NOISE);

    let mut fit_y = standardise(&values[..fitted + horizon], fitted);
    let query_y = fit_y.split_off(fitted);
    let noise = share * deviation(&fit_y);
    for y in &mut fit_y {
        *y += noise * generator.normal();
    }
    // numpy's `linspace(0, 1, N)`, to the last bit.
    let last = values.len() - 1;
    let time = |month| {
        if month == last { 1.0 } else { month as f64 * (1.0 / last as f64) }
    };
    Episode {
        name: seeds.name.clone(),
        x: Points::new(1, (0..fitted + horizon).map(time).collect()),
        fit_y,
        query_y,
        fold: None,
        custom: None,
    }
}

fn record(gas: &str) -> Vec<f64> {
    let found = RECORDS.iter().find(|(name, _)| *name == gas);
    let (_, text) = found.expect("the manifest names only these gases");
    let record = Dataset::parse(text, None).expect("the embedded records are valid");
    record.y().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::MAX_HORIZON;

    #[test]
    fn the_longest_horizon_fits_every_record() {
        let shortest = RECORDS.iter().map(|(gas, _)| record(gas).len()).min();
        assert_eq!(shortest, Some(MIN_FIT_MONTHS + MAX_HORIZON));
    }
}
