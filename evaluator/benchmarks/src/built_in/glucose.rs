//! Glucose forecasts: each of a patient's trials in turn, from its start and the other trials.

use parlatory_evaluator_base::Points;
use parlatory_evaluator_base::stats::{deviation, mean};

use super::patients::Trial;
use crate::{Episode, Fold};

/// The last minute of a held-out trial that the process is given.
pub const GIVEN_MINUTES: f64 = 45.0;
/// The number of leading trials with no intervention. Their variance is the unit of `nmse`.
pub const PASSIVE_TRIALS: usize = 2;

const INPUTS: usize = 5;
/// What Kernaut divides the inputs by.
const TRIAL_MINUTES: f64 = 360.0;
const MEAL_GRAMS: f64 = 60.0;
const BOLUS_UNITS: f64 = 1.5;

/// One episode for each trial.
pub fn folds(patient: &str, trials: &[Trial]) -> Vec<Episode> {
    let x = Points::new(INPUTS, trials.iter().flat_map(inputs).collect());
    let y = readings(trials);
    let passive = deviation(&readings(&trials[..PASSIVE_TRIALS]));

    let mut first_row = 0;
    let fold = |(index, trial): (usize, &Trial)| {
        let held = first_row..first_row + trial.minutes.len();
        first_row = held.end;
        let others: Vec<_> = (0..y.len()).filter(|row| !held.contains(row)).collect();
        let (given, queries): (Vec<_>, Vec<_>) =
            held.clone().partition(|row| trial.minutes[row - held.start] <= GIVEN_MINUTES);

        let known: Vec<_> = others.iter().map(|&row| y[row]).collect();
        let (centre, scale) = (mean(&known), deviation(&known).max(1e-6));
        let rows = [&others[..], &given, &queries].concat();
        let mut fit_y: Vec<_> = rows.iter().map(|&row| (y[row] - centre) / scale).collect();
        Episode {
            custom: None,
            name: format!("{patient}:loto-{index}"),
            x: x.select(&rows),
            query_y: fit_y.split_off(others.len() + given.len()),
            fit_y,
            fold: Some(Fold {
                rows,
                tuning_rows: others.len(),
                scale,
                reference_variance: passive.powi(2).max(1.0),
            }),
        }
    };
    trials.iter().enumerate().map(fold).collect()
}

fn readings(trials: &[Trial]) -> Vec<f64> {
    trials.iter().flat_map(|trial| &trial.readings).copied().collect()
}

/// The inputs of each reading, in row-major order.
fn inputs(trial: &Trial) -> impl Iterator<Item = f64> {
    let meal_minute = trial.meal.first_minute.unwrap_or(0.0);
    let bolus_minute = trial.bolus.first_minute.unwrap_or(meal_minute);
    trial.minutes.iter().flat_map(move |minute| -> [_; INPUTS] {
        [
            minute / TRIAL_MINUTES,
            trial.meal.total / MEAL_GRAMS,
            meal_minute / TRIAL_MINUTES,
            trial.bolus.total / BOLUS_UNITS,
            bolus_minute / TRIAL_MINUTES,
        ]
    })
}
