//! Kernaut's verification: does a bundle run, give valid matrices, and keep its contract?
//!
//! The points are public, so this finds mistakes. Cheats are left to [`crate::spot_check`].

use std::time::Instant;

use nalgebra::DMatrix;
use parlatory_benchmarks::VerificationSpec;
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::{Bundle, Contract, Points};
use parlatory_gp::matrix::{least_eigenvalue, submatrix, symmetrise};

use crate::{Abort, Check, CheckName, EvidenceRecord, Failure, GramFn};

const POINTS: usize = 12;
const EXTRA_POINTS: usize = 3;
const EIGENVALUE_TOLERANCE: f64 = 1e-8;
const RELATION_TOLERANCE: f64 = 1e-8 + 1e-7;

/// The changes to the batch that must not affect a pointwise kernel's matrix.
const RELATIONS: [&str; 5] = ["determinism", "permutation", "subset", "extension", "duplicate"];

/// Makes the checks in order, up to the first that fails. `violations` are those of the source
/// rules; if there are any, `gram` is never called.
pub fn verify(
    bundle: &Bundle,
    violations: &[String],
    trials: &VerificationSpec,
    gram: &mut GramFn<'_>,
) -> Result<EvidenceRecord, Abort> {
    let detail = match violations {
        [] => format!("{} follows the rules", bundle.contract.function()),
        _ => Failure::candidate(violations.join("; ")).to_string(),
    };
    let shape = Check::new(CheckName::SourceShape, violations.is_empty(), detail);
    let mut evidence = EvidenceRecord::new(Some(bundle), shape);
    if !violations.is_empty() {
        return Ok(evidence);
    }

    let generator = &mut Generator::new(0);
    let mut matrices = Vec::new();
    let executed = timed(CheckName::Execution, || execute(trials, generator, gram, &mut matrices))?;
    if !evidence.add(executed) || !evidence.add(semidefinite(matrices)) {
        return Ok(evidence);
    }
    if bundle.contract == Contract::Unverified {
        let detail = "the bundle returns a whole matrix, so nothing makes it valid on other points";
        evidence.add(Check::new(CheckName::ContractWrapper, false, detail));
    } else if evidence
        .add(timed(CheckName::ContractConformance, || conform(trials, generator, gram))?)
    {
        let detail = "the evaluator builds the matrix, which is valid whatever the bundle returns";
        evidence.add(Check::new(CheckName::ContractInterpreter, true, detail));
    }
    Ok(evidence)
}

/// The number of matrices that verification takes.
pub(crate) fn matrix_count(trials: &VerificationSpec) -> usize {
    trials.dimensions.len() * (trials.trials + (1 + RELATIONS.len()) * trials.contract_trials)
}

fn draw_points(
    trials: &VerificationSpec,
    generator: &mut Generator,
    count: usize,
    dimension: usize,
) -> Points {
    if trials.domain.is_empty() {
        return Points::draw(count, dimension, || generator.normal());
    }
    // The first two are opposite corners, since that is where a logarithm fails.
    let corners = [0.0, 1.0].map(|end| vec![end; dimension]);
    let mut corners = corners.into_iter().flatten();
    let unit = || corners.next().unwrap_or_else(|| generator.unit());
    Points::draw(count, dimension, unit).map(|axis, share| {
        let [low, high] = trials.domain[axis % trials.domain.len()];
        (1.0 - share) * low + share * high
    })
}

fn in_trial(
    trials: &VerificationSpec,
    dimension: usize,
    trial: usize,
) -> impl Fn(Failure) -> Failure {
    let points = match trials.domain[..] {
        [] => "standard normal points",
        _ => "points from the inputs' range,",
    };
    move |failure| {
        failure.during(format_args!("on {points} of dimension {dimension}, trial {trial}"))
    }
}

fn each_trial(trials: &VerificationSpec, count: usize) -> impl Iterator<Item = (usize, usize)> {
    trials.dimensions.iter().flat_map(move |&d| (0..count).map(move |trial| (d, trial)))
}

fn timed(name: CheckName, check: impl FnOnce() -> Result<Check, Failure>) -> Result<Check, Abort> {
    let started = Instant::now();
    Ok(match check() {
        Ok(check) => check.with("runtime_seconds", started.elapsed().as_secs_f64()),
        Err(failure) => Check::new(name, false, failure.into_message()?),
    })
}

fn execute(
    trials: &VerificationSpec,
    generator: &mut Generator,
    gram: &mut GramFn<'_>,
    matrices: &mut Vec<DMatrix<f64>>,
) -> Result<Check, Failure> {
    for (dimension, trial) in each_trial(trials, trials.trials) {
        let x = draw_points(trials, generator, POINTS, dimension);
        let mut matrix = gram(&x).map_err(in_trial(trials, dimension, trial))?;
        if !trials.domain.is_empty() {
            matrix /= matrix.amax().max(f64::MIN_POSITIVE);
        }
        matrices.push(matrix);
    }
    let detail = format!("built {} matrices", matrices.len());
    Ok(Check::new(CheckName::Execution, true, detail))
}

fn semidefinite(matrices: Vec<DMatrix<f64>>) -> Check {
    let (mut asymmetry, mut least) = (0.0_f64, f64::INFINITY);
    for mut matrix in matrices {
        asymmetry = asymmetry.max(symmetrise(&mut matrix));
        least = least.min(least_eigenvalue(matrix));
    }
    let fault = if asymmetry > EIGENVALUE_TOLERANCE {
        Some(format!("a matrix differs from its transpose by {asymmetry:.2e}"))
    } else if least < -EIGENVALUE_TOLERANCE {
        Some(format!(
            "a matrix has the eigenvalue {least:.2e}, below -{EIGENVALUE_TOLERANCE:e}; \
             if that is only rounding, scale the kernel down"
        ))
    } else {
        None
    };
    let passed = fault.is_none();
    let detail = fault.unwrap_or("each is symmetric and positive semidefinite".to_owned());
    Check::new(CheckName::RandomizedPsd, passed, detail)
        .with("minimum_eigenvalue", least)
        .with("maximum_asymmetry", asymmetry)
}

fn conform(
    trials: &VerificationSpec,
    generator: &mut Generator,
    gram: &mut GramFn<'_>,
) -> Result<Check, Failure> {
    let mut worst = [0.0_f64; RELATIONS.len()];
    for (dimension, trial) in each_trial(trials, trials.contract_trials) {
        let errors = relations(trials, dimension, generator, gram)
            .map_err(in_trial(trials, dimension, trial))?;
        worst = std::array::from_fn(|index| worst[index].max(errors[index]));
    }
    let results = || RELATIONS.into_iter().zip(worst);
    let broken: Vec<_> = results()
        .filter_map(|(name, error)| (error > RELATION_TOLERANCE).then_some(name))
        .collect();
    let detail = match broken[..] {
        [] => "the result for a point does not depend on the other points".to_owned(),
        _ => format!(
            "the result for a point depends on other points or earlier calls ({}); \
             compute it from the arguments alone",
            broken.join(", ")
        ),
    };

    let dimensions: Vec<_> = trials.dimensions.iter().map(usize::to_string).collect();
    let check = Check::new(CheckName::ContractConformance, broken.is_empty(), detail);
    Ok(results()
        .fold(check, |check, (name, error)| check.with(format!("{name}_relative_error"), error))
        .with("trials", trials.contract_trials * dimensions.len())
        .with("dimensions", dimensions.join(",")))
}

/// The error of each of [`RELATIONS`] on one set of points.
fn relations(
    trials: &VerificationSpec,
    dimension: usize,
    generator: &mut Generator,
    gram: &mut GramFn<'_>,
) -> Result<[f64; RELATIONS.len()], Failure> {
    let x = draw_points(trials, generator, POINTS, dimension);
    let order = generator.permutation(POINTS);
    let extended = x.stack(&draw_points(trials, generator, EXTRA_POINTS, dimension));
    let matrix = gram(&x)?;

    let all: Vec<_> = (0..POINTS).collect();
    let mut on_rows = |rows: &[usize]| {
        gram(&x.select(rows)).map(|found| relative_error(&found, &submatrix(&matrix, rows)))
    };
    let determinism = on_rows(&all)?;
    let permutation = on_rows(&order)?;
    let subset = on_rows(&order[..POINTS / 2])?;
    let extension = relative_error(&submatrix(&gram(&extended)?, &all), &matrix);
    let repeated = [&all[..], &[0]].concat();
    let duplicate = relative_error(
        &gram(&x.select(&repeated))?.select_rows(&[POINTS]),
        &matrix.select_rows(&[0]).select_columns(&repeated),
    );
    Ok([determinism, permutation, subset, extension, duplicate])
}

fn relative_error(found: &DMatrix<f64>, expected: &DMatrix<f64>) -> f64 {
    (found - expected).amax() / expected.amax().max(1.0)
}
