//! The standard kernels, each tuned on train with as many trials as a candidate gets.

use parlatory_benchmarks::{Baseline, InputRanges, Suite, SuiteData};
use parlatory_evaluator_base::Points;
use serde_json::{Value, json};

use super::ScoredBaselines;
use crate::EvaluationRecord;
use crate::tuning::ParameterSpace;

/// The factor by which a column's lengthscale is first increased.
const FIRST_STEP: f64 = 5.0;

/// Scores baselines on train. One that cannot be scored is left out.
pub type ScoreFn<'a, E> = dyn FnMut(Vec<Baseline>) -> Result<ScoredBaselines, E> + 'a;

/// How far the inputs spread.
pub struct InputExtent {
    /// The width of each input, if all episodes have the same inputs.
    widths: Option<Vec<f64>>,
    width: f64,
    pub diagonal: f64,
}

/// The best of each kind, after at most `trials` trials of it.
pub fn tune<E>(
    suite: &Suite,
    trials: usize,
    score_all: &mut ScoreFn<'_, E>,
) -> Result<ScoredBaselines, E> {
    let extent = InputExtent::of(suite);
    let mut winners = ScoredBaselines::new();
    for (kind, tree, space) in extent.kinds() {
        let first = Baseline::tuned(kind, &tree);
        let variants = match space {
            Value::Null => vec![first],
            space => {
                let space = ParameterSpace::parse(&space.to_string());
                let trees = space.and_then(|space| space.trials(first.tree(), trials));
                let variant = |tree| Baseline::new(&first.bundle.name, tree);
                trees.expect("our spaces are valid").into_iter().map(variant).collect()
            }
        };
        winners.extend(score_all(variants)?.into_iter().reduce(better));
    }
    for kind in ["rbf", "matern52"] {
        let plain = winners.iter().find(|(winner, _)| winner.kind() == Some(kind));
        let length = plain.and_then(|(plain, _)| plain.tree().get("lengthscale")?.float().ok());
        if let (Some(widths @ [_, _, ..]), Some(length)) = (extent.widths.as_deref(), length) {
            let lengths = widths.iter().map(|width| length * width / extent.width);
            winners.extend(by_column(kind, lengths.collect(), trials, score_all)?);
        }
    }
    Ok(winners)
}

/// A lengthscale for each column. A few trials cannot fill so many dimensions, so each changes one
/// column, in turn: further the same way if that helped, and otherwise back by half the step.
fn by_column<E>(
    kind: &str,
    mut lengths: Vec<f64>,
    trials: usize,
    score_all: &mut ScoreFn<'_, E>,
) -> Result<Option<(Baseline, EvaluationRecord)>, E> {
    let kind = format!("ard_{kind}");
    let mut attempt = |lengths: &[f64]| {
        let tree = json!({"op": "base", "kind": kind, "lengthscales": lengths});
        score_all(vec![Baseline::tuned(&kind, &tree)]).map(|mut scored| scored.pop())
    };
    let Some(mut best) = attempt(&lengths)? else {
        return Ok(None);
    };
    let mut steps = vec![FIRST_STEP; lengths.len()];
    for column in (0..lengths.len()).cycle().take(trials - 1) {
        let mut changed = lengths.clone();
        changed[column] *= steps[column];
        match attempt(&changed)?.filter(|found| beats(&found.1, &best.1)) {
            Some(found) => (best, lengths) = (found, changed),
            None => steps[column] = steps[column].powf(-0.5),
        }
    }
    Ok(Some(best))
}

fn beats(new: &EvaluationRecord, old: &EvaluationRecord) -> bool {
    let rank = |record: &EvaluationRecord| (record.failures().next().is_none(), record.score);
    rank(new) > rank(old)
}

fn better<T>(old: (T, EvaluationRecord), new: (T, EvaluationRecord)) -> (T, EvaluationRecord) {
    if beats(&new.1, &old.1) { new } else { old }
}

pub fn base(kind: &str, lengthscale: f64) -> Value {
    json!({"op": "base", "kind": kind, "lengthscale": lengthscale})
}

impl InputExtent {
    pub fn of(suite: &Suite) -> Self {
        let all: Vec<&Points> = match &suite.data {
            SuiteData::InSample(dataset) => vec![dataset.x()],
            SuiteData::Episodes(set) => set.episodes.iter().map(|episode| &episode.x).collect(),
        };
        let mut widths = vec![0.0_f64; all.iter().map(|x| x.dimension()).max().unwrap_or(1)];
        for ranges in all.iter().map(|x| InputRanges::of(x)) {
            for (axis, [low, high]) in ranges.bounds().iter().enumerate() {
                widths[axis] = widths[axis].max(high - low);
            }
        }
        for width in widths.iter_mut().filter(|width| **width < 1e-100) {
            *width = 1.0;
        }
        let diagonal = widths.iter().map(|width| width * width).sum::<f64>().sqrt();
        Self {
            width: diagonal / (widths.len() as f64).sqrt(),
            diagonal,
            widths: all.iter().all(|x| x.dimension() == widths.len()).then_some(widths),
        }
    }

    pub fn constant(&self) -> Value {
        base("rbf", 1e9 * self.diagonal)
    }

    /// Each kind's name, first tree and space.
    fn kinds(&self) -> Vec<(&'static str, Value, Value)> {
        let range =
            |lower: f64, upper: f64| json!({"scale": "log", "lower": lower, "upper": upper});
        let start = 0.5 * self.diagonal;
        let lengths = range(0.02 * self.width, 8.0 * self.diagonal);
        let variance = self.diagonal.powi(-2);
        let linear = json!({"op": "base", "kind": "linear", "variance": variance});
        let plus_linear = |other| json!({"op": "sum", "children": [other, linear]});
        let mut periodic = base("periodic", 1.0);
        periodic["period"] = json!(2.0 * self.width);

        let plain = |kind| (kind, base(kind, start), json!({"lengthscale": lengths}));
        let mut kinds = Vec::from(["rbf", "matern32", "matern52"].map(plain));
        let periods = range(0.02 * self.width, 4.0 * self.width);
        let trend = json!({
            "children.0.lengthscale": lengths,
            "children.1.variance": range(0.1 * variance, 1e3 * variance),
        });
        kinds.extend([
            ("rq", base("rq", start), json!({"lengthscale": lengths, "alpha": range(0.1, 10.0)})),
            ("periodic", periodic, json!({"lengthscale": range(0.3, 10.0), "period": periods})),
            ("linear", plus_linear(self.constant()), Value::Null),
            ("matern52_plus_linear", plus_linear(base("matern52", start)), trend),
        ]);
        kinds
    }
}
