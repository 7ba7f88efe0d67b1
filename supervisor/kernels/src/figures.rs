//! What a report draws for a kernel run. The record may come from a pack, so every length is
//! bounded.

use parlatory_audit::StoredRun;
use parlatory_evaluator::EvaluationRecord;
use parlatory_evaluator::plot::{EpisodePlot, PLOT_FILE, PlotData};
use serde_json::{Value, json};

use crate::Result;
use crate::kernel_run::{bytes_of, findings_in, is_kernel_run};
use crate::kernel_runner::BASELINE_FILE;

/// How many standard deviations hold 95% of a normal distribution.
const Z_95: f64 = 1.959_964;
/// More would not fit a canvas.
const EPISODES: usize = 500;
const MATRIX_ROWS: usize = 256;
const BASELINE_BYTES: usize = 16 << 20;

/// The figures of `run` for the report's `kernel.js`, if the run evaluated a bundle.
pub fn figures(run: &StoredRun) -> Result<Option<Value>> {
    let results = run.results()?;
    let Some(findings) = findings_in(&results).filter(|_| is_kernel_run(run)) else {
        return Ok(None);
    };
    let plot: Option<PlotData> = serde_json::from_slice(bytes_of(&results, PLOT_FILE)).ok();
    let mut baseline = None;
    if let Some(file) = run.evaluator_code()?.iter().find(|file| file.path == BASELINE_FILE) {
        baseline =
            serde_json::from_slice(&run.read(file, BASELINE_BYTES)?.unwrap_or_default()).ok();
    }
    let episodes = plot.iter().flat_map(|plot| &plot.episodes);
    Ok(Some(json!({
        "checks": findings.evidence.checks,
        "predictions": episodes.take(EPISODES).map(bands).collect::<Vec<_>>(),
        "matrix": plot.as_ref().map(matrix),
        "comparison": findings.evaluation.map(|ours| comparison(&ours, baseline.as_ref())),
    })))
}

/// With several inputs there is no one axis, so the query rows are ordered by their predictions.
fn bands(episode: &EpisodePlot) -> Value {
    let on_a_line = episode.dimension == 1;
    let mut rows = episode.predicted.clone();
    let key = |[x, _, mean, _]: [f32; 4]| if on_a_line { x } else { mean };
    rows.sort_by(|a, b| key(*a).total_cmp(&key(*b)));
    let point = |(place, row): (usize, &[f32; 4])| {
        let [x, truth, mean, deviation] = row.map(f64::from);
        json!({
            "x": if on_a_line { x } else { place as f64 },
            "truth": truth,
            "mean": mean,
            "lower": mean - Z_95 * deviation,
            "upper": mean + Z_95 * deviation,
        })
    };
    json!({
        "name": episode.name,
        "across": if on_a_line { "input" } else { "held-out rows, in the order of their predictions" },
        "fitted": if on_a_line { &episode.fitted[..] } else { &[] },
        "predicted": rows.iter().enumerate().map(point).collect::<Vec<_>>(),
    })
}

fn matrix(plot: &PlotData) -> Value {
    let lower = &plot.matrix;
    let size = plot.matrix.len().min(MATRIX_ROWS);
    let row = |i: usize| (0..size).map(|j| lower[i.max(j)].get(i.min(j))).collect::<Vec<_>>();
    json!({
        "caption": format!("on {size} of the first fit's {} rows, ordered by their first input", plot.matrix_rows),
        "rows": (0..size).map(row).collect::<Vec<_>>(),
    })
}

fn comparison(ours: &EvaluationRecord, baseline: Option<&EvaluationRecord>) -> Value {
    let name = baseline.map(|record| &record.metadata.candidate_name);
    let Some(losses) = ours.losses() else {
        let loss = |record: &EvaluationRecord| record.negative_log_likelihood;
        return json!({
            "baseline": name,
            "measure": "negative log marginal likelihood; lower is better",
            "episodes": [{"name": "all rows", "ours": loss(ours), "theirs": baseline.map(loss)}],
        });
    };
    let theirs = baseline.and_then(|it| it.losses()).map(|it| it.episodes).unwrap_or_default();
    let pair = |(name, loss): (&str, f64)| {
        let failure = ours.failures().find(|it| it.task == name);
        let failure = failure.map(|it| &it.error);
        json!({"name": name, "ours": loss, "theirs": theirs.get(name), "failure": failure})
    };
    json!({
        "baseline": name,
        "measure": format!("{}; lower is better", parlatory_evaluator::record::loss::title(losses.metric)),
        "episodes": losses.episodes.into_iter().take(EPISODES).map(pair).collect::<Vec<_>>(),
    })
}
