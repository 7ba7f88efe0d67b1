//! Episodes that hold out different rows of one group, and so share a matrix.

use std::time::{Duration, Instant};

use nalgebra::DMatrix;
use parlatory_benchmarks::{Episode, FAILURE_PENALTY, group_of};
use parlatory_evaluator_base::stats::mean;
use parlatory_gp::matrix::submatrix;
use parlatory_gp::{GramBlocks, Grid};

use super::score_episode;
use crate::Failure;
use crate::record::{EpisodeScore, FailedEpisode};

pub(crate) fn share_a_matrix(a: &Episode, b: &Episode) -> bool {
    a.fold.is_some() && group_of(&a.name) == group_of(&b.name)
}

/// Scores a group's folds on the matrix of all its rows, which took `matrix_time` to get.
pub(crate) fn score(
    episodes: &[Episode],
    grid: &Grid<'_>,
    gram: GramBlocks,
    matrix_time: Duration,
) -> Result<Vec<EpisodeScore>, Failure> {
    let matrix = gram.into_symmetric();
    let matrix_time = matrix_time / episodes.len() as u32;
    let score = |episode| score_fold(episode, grid, &matrix, matrix_time);
    episodes.iter().map(score).collect()
}

fn score_fold(
    episode: &Episode,
    grid: &Grid<'_>,
    matrix: &DMatrix<f64>,
    matrix_time: Duration,
) -> Result<EpisodeScore, Failure> {
    let started = Instant::now();
    let fold = episode.fold.as_ref().expect("it is a fold");
    let tuning = fold.tuning_rows;
    let y = &episode.fit_y;
    let blocks = |rows: &[usize], fitted| GramBlocks::of(submatrix(matrix, rows), fitted);
    let tuned = parlatory_gp::fit(blocks(&fold.rows[..tuning], tuning), &y[..tuning], grid)?;
    let chosen = Grid { amplitudes: &[tuned.amplitude], noises: &[tuned.noise] };
    let gram = blocks(&fold.rows, y.len());
    let score = score_episode(episode, &chosen, gram, matrix_time + started.elapsed())?;
    let rmse = score.rmse * fold.scale;
    Ok(EpisodeScore {
        nlpd: score.nlpd + fold.scale.ln(),
        rmse,
        nmse: Some((rmse.powi(2) / fold.reference_variance).min(f64::MAX)),
        train_nll: tuned.negative_log_likelihood,
        condition_number: tuned.condition_number,
        ..score
    })
}

/// The geometric mean over the groups of each one's mean `nmse`.
pub(crate) fn geomean_nmse(tasks: &[EpisodeScore], failures: &[FailedEpisode]) -> f64 {
    let scored = tasks.iter().flat_map(|row| Some((&row.task, row.nmse?)));
    let all: Vec<_> =
        scored.chain(failures.iter().map(|row| (&row.task, FAILURE_PENALTY))).collect();
    let groups = all.chunk_by(|a, b| group_of(a.0) == group_of(b.0));
    mean(groups.map(|folds| mean(folds.iter().map(|fold| fold.1)).ln())).exp()
}
