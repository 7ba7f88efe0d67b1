//! Prepares the points of `kernel predict` and `kernel gram`.

use std::path::Path;

use parlatory_benchmarks::{InputRanges, Protocol, custom};
use parlatory_evaluator::computation::Computation;
use parlatory_evaluator_base::{FileError, Points};

/// The lower triangle of a larger matrix does not fit into a run's results.
const GRAM_ROWS: usize = 4_000;

/// Fits a fixed sample of at most `most` rows. A user's benchmark decides whether the inputs are
/// scaled, and otherwise `scales` does.
pub fn predict(
    protocol: Option<&Protocol>,
    scales: bool,
    (x, y): (Points, Vec<f64>),
    most: usize,
    at: Points,
) -> Computation {
    let all: Vec<_> = (0..y.len()).collect();
    let rows = custom::sample(&all, most, &mut custom::generator(0, "predict"));
    let ranges = match protocol.and_then(Protocol::custom) {
        Some(custom) => custom.input_ranges(&x),
        None => scales.then(|| InputRanges::of(&x)),
    };
    let [fit_x, at] = [x.select(&rows), at].map(|x| scaled(x, ranges.as_ref()));
    let fit_y = rows.into_iter().map(|row| y[row]).collect();
    Computation::Predict { fit_x, fit_y, at }
}

/// The rows of `file` are scaled only if a benchmark with a CSV file says how.
pub fn gram(protocol: Option<&Protocol>, x: Points, file: &Path) -> Result<Computation, FileError> {
    if x.count() > GRAM_ROWS {
        let message = format!("it has more than {GRAM_ROWS} rows; use a sample of them");
        return Err(FileError::with_message(file, message));
    }
    let custom = protocol.and_then(Protocol::custom);
    let ranges = custom.and_then(|custom| custom.columns().and(custom.input_ranges(&x)));
    Ok(Computation::Gram(scaled(x, ranges.as_ref())))
}

fn scaled(x: Points, ranges: Option<&InputRanges>) -> Points {
    match ranges {
        Some(ranges) => ranges.scale(x),
        None => x,
    }
}
