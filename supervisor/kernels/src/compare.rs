//! Tests whether the difference between two kernels is statistically significant.

use parlatory_evaluator::EvaluationRecord;
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::stats::mean;

const RESAMPLES: usize = 10_000;

/// Four differences share a sign by chance one time in eight, and the interval then excludes 0.
const MIN_EPISODES: usize = 5;

/// Two forms of one kernel differ by rounding, which may well have the same sign on every episode.
const NEGLIGIBLE: f64 = 5e-5;

/// A candidate's loss less a baseline's, episode by episode, or group by group where those are the
/// unit. Below 0, the candidate is better.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Difference {
    pub mean: f64,
    /// The 95% bootstrap interval of the mean. `None` with too few episodes.
    pub interval: Option<(f64, f64)>,
}

impl Difference {
    /// `None` unless both are of the same protocol and the same episodes.
    pub fn between(candidate: &EvaluationRecord, baseline: &EvaluationRecord) -> Option<Self> {
        Some(Self::of(&differences(candidate, baseline)?))
    }

    fn of(differences: &[f64]) -> Self {
        Self {
            mean: mean(differences),
            interval: (differences.len() >= MIN_EPISODES).then(|| bootstrap(differences)),
        }
    }

    /// Whether a table shows it as 0.
    pub fn is_zero(&self) -> bool {
        self.mean.abs() < NEGLIGIBLE
    }

    /// Whether it is 0, or the interval holds 0.
    pub fn is_noise(&self) -> bool {
        self.is_zero() || self.interval.is_none_or(|(low, high)| (low..=high).contains(&0.0))
    }
}

/// The difference on each episode or group, scaled so that their mean is that of the losses.
pub(crate) fn differences(
    candidate: &EvaluationRecord,
    baseline: &EvaluationRecord,
) -> Option<Vec<f64>> {
    if candidate.metadata.protocol != baseline.metadata.protocol {
        return None;
    }
    let (ours, theirs) = (candidate.losses()?.parts, baseline.losses()?.parts);
    let count = ours.len() as f64;
    let paired = |(unit, part): (&str, f64)| Some(count * (part - theirs.get(unit)?));
    ours.into_iter().map(paired).collect()
}

/// Seeded, so that the same scores always give the same table.
fn bootstrap(values: &[f64]) -> (f64, f64) {
    let mut generator = Generator::new(0);
    let mut resample = || mean(values.iter().map(|_| values[generator.below(values.len())]));
    let mut means: Vec<_> = (0..RESAMPLES).map(|_| resample()).collect();
    means.sort_by(f64::total_cmp);
    let tail = RESAMPLES / 40;
    let centre = mean(values);
    let widening = widening(values.len());
    let widened = |end: f64| centre + widening * (end - centre);
    (widened(means[tail]), widened(means[RESAMPLES - 1 - tail]))
}

/// The percentile bootstrap is too narrow for few values: with five it misses the mean one time in
/// six. This is the ratio of Student's interval to it, for normal values.
fn widening(count: usize) -> f64 {
    // The 97.5% point of t over the normal's, in powers of 1 / freedom (Cornish and Fisher).
    const SERIES: [f64; 5] = [1.0, 1.2104, 1.4401, 1.3040, 0.8110];
    let freedom = (count - 1) as f64;
    let ratio = SERIES.iter().rev().fold(0.0, |sum, term| term + sum / freedom);
    ratio * (count as f64 / freedom).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_about_two_standard_errors_wide_on_each_side() {
        // The mean is 1, and the standard error 0.1.
        let difference = Difference::of(&[0.0, 2.0].repeat(50));
        let (low, high) = difference.interval.unwrap();
        assert_eq!(difference.mean, 1.0);
        assert!((low - 0.804).abs() < 0.02 && (high - 1.196).abs() < 0.02);
        assert!(!difference.is_noise());
    }

    #[test]
    fn the_widening_matches_students_t() {
        for (count, t) in [(5_u8, 2.776), (10, 2.262), (31, 2.042)] {
            let expected = t / 1.96 * (f64::from(count) / f64::from(count - 1)).sqrt();
            assert!((widening(count.into()) - expected).abs() < 1e-3);
        }
    }

    #[test]
    fn five_equal_groups_differ_by_chance_one_time_in_twenty() {
        let mut generator = Generator::new(1);
        let mut draw = || Difference::of(&[(); 5].map(|()| generator.normal()));
        let false_alarms = (0..200).filter(|_| !draw().is_noise()).count();
        assert!((4..=18).contains(&false_alarms), "{false_alarms}");
    }

    #[test]
    fn a_small_gap_or_a_few_episodes_prove_nothing() {
        assert!(Difference::of(&[-1.0, 1.1].repeat(5)).is_noise());
        assert!(Difference::of(&[0.0; 9]).is_noise());
        assert!(Difference::of(&[1e-12; 9]).is_noise() && Difference::of(&[4e-5; 9]).is_zero());
        assert!(Difference::of(&[1.0; 4]).is_noise());
        assert!(!Difference::of(&[1.0; 5]).is_noise());
    }
}
