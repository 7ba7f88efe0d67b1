//! A model proposes bundles, and learns how they do on train.
//!
//! ```text
//! campaign -> model ---> a provider
//!          -> tools ---> the scorer and the archive
//!          -> journal -> the archive
//! ```
//!
//! A [`Campaign`] holds no state but its journal. It writes each message down before it acts on
//! it, and decides what to do next from the messages alone, so resuming is the same as starting.

mod campaign;
mod check;
mod config;
mod journal;
mod message;
mod model;
mod objective;
mod prompt;
mod settings;
mod tools;

pub use campaign::{Campaign, SearchObserver, SearchSummary, StopReason};
pub use check::{ModelCheck, check};
pub use config::Config;
pub use journal::RunId;
pub use message::ReplyFailure;
#[cfg(any(test, feature = "fuzz"))]
pub use model::fuzz;
pub use model::{Ensemble, linear_demo};
pub use objective::{KernelScore, Objective};
use parlatory_common::Result;
pub use settings::{Evolution, SearchProgress, SearchSettings};

/// A weighted random index, determined by `seed` and `turn`.
fn draw(weights: &[f64], seed: u64, turn: usize) -> usize {
    let seed = u128::from(seed) << 64 | turn as u128;
    let unit = parlatory_evaluator_base::rng::Generator::new(seed).unit();
    let mut left = unit * weights.iter().sum::<f64>();
    let reached = weights.iter().position(|weight| {
        left -= weight;
        left < 0.0
    });
    reached.unwrap_or(0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_draw_follows_the_weights() {
        let mut counts = [0_usize; 3];
        (0..4_000).for_each(|turn| counts[super::draw(&[1.0, 0.0, 3.0], 7, turn)] += 1);
        assert!(counts[0].abs_diff(1_000) < 100 && counts[1] == 0);
    }
}
