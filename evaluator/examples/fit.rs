//! Times one episode as the evaluator scores it: the matrix, the grid, and the predictions.
//! `tests/bench/fit.py` gives it an episode on stdin, and reads its score from stdout.

use std::io;

use parlatory_benchmarks::Episode;
use parlatory_evaluator::score;
use parlatory_evaluator_base::json;
use parlatory_gp::{Grid, kernel};

const KERNEL: &str = r#"{"op": "base", "kind": "matern52", "lengthscale": 0.5}"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let episode: Episode = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let tree = json::parse(KERNEL)?;
    let started = std::time::Instant::now();
    let blocks = kernel::tree_blocks(&tree, &episode.x, episode.fit_y.len())?;
    let score = score::score_episode(&episode, &Grid::EPISODE, blocks, started.elapsed())?;
    Ok(serde_json::to_writer(io::stdout(), &score)?)
}
