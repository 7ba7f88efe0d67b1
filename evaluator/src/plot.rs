//! A sample of what a kernel predicted and of its matrix, small enough to keep with every run.

use nalgebra::DMatrix;
use parlatory_benchmarks::{Episode, Suite, SuiteData};
use parlatory_evaluator_base::Points;
use parlatory_evaluator_base::stats::mean;
use parlatory_gp::regression::{self, Problem};
use parlatory_gp::{GramBlocks, Grid, Normal};
use parlatory_tables::Dataset;
use serde::{Deserialize, Serialize};

use crate::EvaluationRecord;

/// The file in the results directory that holds the [`PlotData`].
pub const PLOT_FILE: &str = "sketch.json";

const EPISODES: usize = 12;
/// The most fit rows, and the most query rows, that are kept of an episode.
const ROWS: usize = 128;
const MATRIX_ROWS: usize = 64;
/// A plain dataset has no query rows, so one row in this many is held out.
const HELD_OUT: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlotData {
    pub episodes: Vec<EpisodePlot>,
    /// The lower triangle of the first matrix that was scored, on evenly spaced fit rows in the
    /// order of their first input.
    pub matrix: Vec<Vec<f32>>,
    /// How many fit rows that matrix had.
    pub matrix_rows: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EpisodePlot {
    pub name: String,
    pub dimension: usize,
    /// The first input, and the target.
    pub fitted: Vec<[f32; 2]>,
    /// The same, then the prediction's mean and standard deviation.
    pub predicted: Vec<[f32; 4]>,
}

/// The part of a matrix on some of its fit rows.
pub(crate) struct MatrixSample {
    rows: Vec<usize>,
    matrix: DMatrix<f64>,
    out_of: usize,
}

impl MatrixSample {
    pub fn take(x: &Points, blocks: &GramBlocks) -> Self {
        let out_of = blocks.fit.nrows();
        let mut rows: Vec<_> = (0..out_of).collect();
        rows.sort_by(|&a, &b| x.point(a)[0].total_cmp(&x.point(b)[0]));
        let rows: Vec<_> = spaced(out_of, ROWS).map(|place| rows[place]).collect();
        let entry = |i: usize, j: usize| blocks.fit[(rows[i].max(rows[j]), rows[i].min(rows[j]))];
        Self { matrix: DMatrix::from_fn(rows.len(), rows.len(), entry), rows, out_of }
    }

    /// A fit of its own, since scoring a plain dataset predicts nothing.
    fn predict(&self, dataset: &Dataset) -> Option<EpisodePlot> {
        let (queries, fitted): (Vec<_>, Vec<_>) =
            (0..self.rows.len()).partition(|at| at % HELD_OUT == 1);
        let order = [&fitted[..], &queries].concat();
        let rows: Vec<_> = order.iter().map(|&at| self.rows[at]).collect();
        let y: Vec<_> = rows.iter().map(|&row| dataset.y()[row]).collect();
        let (fit_y, query_y) = y.split_at(fitted.len());
        let centre = mean(fit_y);
        let centred: Vec<_> = fit_y.iter().map(|y| y - centre).collect();
        let matrix = self.matrix.select_rows(&order).select_columns(&order);
        let (blocks, x) = (GramBlocks::of(matrix, fitted.len()), dataset.x().select(&rows));
        let fit = if dataset.is_scaled {
            regression::regress(&blocks, Problem { x: &x, y: &centred, groups: &[] })
        } else {
            parlatory_gp::fit(blocks, &centred, &Grid::IN_SAMPLE)
        };
        let mut fit = fit.ok()?;
        fit.predictions.iter_mut().for_each(|it| it.mean += centre);
        let episode = Episode {
            name: format!(
                "{} rows from {} others, in a fit that is not part of the score",
                queries.len(),
                fitted.len()
            ),
            x,
            fit_y: fit_y.into(),
            query_y: query_y.into(),
            fold: None,
            custom: None,
        };
        Some(EpisodePlot::of(&episode, &fit.predictions))
    }
}

impl PlotData {
    pub(crate) fn new(suite: &Suite, record: &EvaluationRecord, sample: &MatrixSample) -> Self {
        let episodes = match &suite.data {
            SuiteData::InSample(dataset) => sample.predict(dataset).into_iter().collect(),
            SuiteData::Episodes(set) => {
                let scored = record.episodes().map_or(&[][..], |all| &all.tasks);
                let plot = |at: usize| {
                    let episode = set.episodes.iter().find(|it| it.name == scored[at].task)?;
                    Some(EpisodePlot::of(episode, &scored[at].predictions))
                };
                spaced(scored.len(), EPISODES).filter_map(plot).collect()
            }
        };
        let shown: Vec<_> = spaced(sample.rows.len(), MATRIX_ROWS).collect();
        let row =
            |i: usize| shown[..=i].iter().map(|&j| to_f32(sample.matrix[(shown[i], j)])).collect();
        Self { episodes, matrix: (0..shown.len()).map(row).collect(), matrix_rows: sample.out_of }
    }
}

impl EpisodePlot {
    fn of(episode: &Episode, predictions: &[Normal]) -> Self {
        let x = |row| episode.x.point(row)[0];
        let count = episode.fit_y.len();
        // A forecast follows the last rows, so those are kept whole.
        let early = count.saturating_sub(ROWS / 2);
        let fitted = |row| [x(row), episode.fit_y[row]].map(to_f32);
        let predicted = |row: usize| {
            let Normal { mean, variance } = predictions[row];
            [x(count + row), episode.query_y[row], mean, variance.sqrt()].map(to_f32)
        };
        Self {
            name: episode.name.clone(),
            dimension: episode.x.dimension(),
            fitted: spaced(early, ROWS / 2).chain(early..count).map(fitted).collect(),
            predicted: spaced(predictions.len(), ROWS).map(predicted).collect(),
        }
    }
}

/// At most `most` evenly spaced indices below `count`.
fn spaced(count: usize, most: usize) -> impl Iterator<Item = usize> {
    let taken = count.min(most);
    (0..taken).map(move |index| index * count / taken)
}

/// JSON has no infinity.
fn to_f32(value: f64) -> f32 {
    (value as f32).clamp(f32::MIN, f32::MAX)
}
