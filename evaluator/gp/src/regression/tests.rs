use nalgebra::DMatrix;
use parlatory_evaluator_base::json::{self, Value};
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::stats::mean;

use super::partition::Cell;
use super::*;
use crate::kernel::Kernel;

fn tree(kind: &str, variance: f64, lengthscale: f64) -> Value {
    let keys = format!(r#""variance": {variance:?}, "lengthscale": {lengthscale:?}"#);
    json::parse(&format!(r#"{{"op": "base", "kind": "{kind}", {keys}}}"#)).unwrap()
}

fn kernel(kind: &str, variance: f64, lengthscale: f64, x: &Points) -> Kernel {
    Kernel::of_tree(&tree(kind, variance, lengthscale), x).unwrap()
}

/// The root mean squared error, and the share of `truth` that is within the 95% intervals.
fn accuracy(fit: &Fit, truth: &[f64]) -> (f64, f64) {
    let pairs = || fit.predictions.iter().zip(truth);
    let rmse = mean(pairs().map(|(normal, y)| (normal.mean - y).powi(2))).sqrt();
    (rmse, mean(pairs().map(|(normal, &y)| f64::from(normal.covers(y)))))
}

/// `count` points of the unit square, and noisy values of a wave on it.
fn waves(count: usize, noise: f64) -> (Points, Vec<f64>) {
    let mut generator = Generator::new(1);
    let x = Points::draw(count, 2, || generator.unit());
    let wave = |point: &[f64]| (9.0 * point[0]).sin() + (7.0 * point[1]).cos();
    let y = x.iter().map(|point| wave(point) + noise * generator.normal()).collect();
    (x, y)
}

/// Twelve groups at thirty times, and then two later times of the first group and of a new one.
fn panel() -> (Points, Vec<f64>, Vec<usize>) {
    let mut generator = Generator::new(2);
    let fitted = (0..12).flat_map(|group| (0..30).map(move |time| (group, time)));
    let rows: Vec<_> = fitted.chain([(0, 30), (0, 31), (99, 30), (99, 31)]).collect();
    let x = Points::new(1, rows.iter().map(|&(_, time)| f64::from(time) / 30.0).collect());
    let value = |(&(group, _), point): (&(usize, _), &[f64])| {
        (group as f64 - 5.5) / 3.5 + 0.2 * point[0] + 0.01 * generator.normal()
    };
    let y = rows.iter().zip(x.iter()).take(360).map(value).collect();
    (x, y, rows.into_iter().map(|(group, _)| group).collect())
}

#[test]
fn the_scale_of_a_kernel_changes_nothing_and_a_line_need_not_pass_through_zero() {
    let x = Points::new(1, (0..=20).map(|row| f64::from(row) / 20.0).collect());
    let y: Vec<_> = (0..20).map(|row| 1.6 - f64::from(row) / 6.0).collect();
    for variance in [1e-30, 1.0, 1e30] {
        let linear = kernel("linear", variance, 1.0, &x);
        let fit = regress(&linear, Problem { x: &x, y: &y, groups: &[] }).unwrap();
        assert!((fit.predictions[0].mean - (1.6 - 20.0 / 6.0)).abs() < 1e-4);
    }
}

#[test]
fn a_group_is_predicted_from_its_own_rows_and_a_new_one_from_the_others() {
    let (x, y, groups) = panel();
    let smooth = kernel("matern52", 1.0, 1.0, &x);
    let fit = regress(&smooth, Problem { x: &x, y: &y, groups: &groups }).unwrap();
    let [own, _, new, _] = fit.predictions[..] else { panic!() };
    assert!((own.mean - (0.2 - 5.5 / 3.5)).abs() < 0.02 && own.variance.sqrt() < 0.03);
    assert!((new.mean - 0.2).abs() < 0.1 && (0.7..1.5).contains(&new.variance.sqrt()));
}

#[test]
fn a_growth_that_groups_share_goes_on_under_a_short_kernel() {
    let (x, y, groups) = panel();
    let y: Vec<_> = y.iter().zip(x.iter()).map(|(y, point)| y + 2.0 * point[0]).collect();
    let short = kernel("rbf", 1.0, 0.01, &x);
    let fit = regress(&short, Problem { x: &x, y: &y, groups: &groups }).unwrap();
    assert!((fit.predictions[1].mean - (2.2 * 31.0 / 30.0 - 5.5 / 3.5)).abs() < 0.02);
}

#[test]
fn a_volatile_group_gets_a_wider_interval_than_a_calm_one() {
    let (x, calm, groups) = panel();
    let deviation = |volatile: usize| {
        let mut generator = Generator::new(4);
        let shaken =
            |(y, &group): (&f64, _)| y + f64::from(group == volatile) * 0.2 * generator.normal();
        let y: Vec<_> = calm.iter().zip(&groups).map(shaken).collect();
        let fit =
            regress(&kernel("linear", 1.0, 1.0, &x), Problem { x: &x, y: &y, groups: &groups });
        fit.unwrap().predictions[0].variance.sqrt()
    };
    assert!((0.15..0.26).contains(&deviation(0)) && deviation(5) < 0.04);
}

#[test]
fn cells_are_exact_if_the_inducing_rows_have_every_input() {
    let (x, y, groups) = panel();
    let problem = Problem { x: &x, y: &y, groups: &groups };
    let rough = kernel("matern32", 1.0, 0.3, &x);
    let variances =
        Variances { unit: 1.0, shared: 0.5, trend: 0.1, own: 0.2, level: 0.7, noise: 0.01 };
    let whole = [Cell::whole(problem)];
    let dense = posterior::predict_in(&rough, problem, &variances, Vec::new(), &whole).unwrap();
    let divided = posterior::predict(&rough, problem, &variances).unwrap();
    assert!((dense.terms.square - divided.terms.square).abs() < 1e-6);
    assert!((dense.terms.ln_determinant - divided.terms.ln_determinant).abs() < 1e-5);
    for (a, b) in dense.predictions.iter().zip(&divided.predictions) {
        assert!((a.mean - b.mean).abs() < 1e-7 && (a.variance - b.variance).abs() < 1e-7);
    }
}

#[test]
fn the_approximation_is_as_accurate_as_the_exact_fit() {
    let (x, y) = waves(1_500, 0.3);
    let problem = Problem { x: &x, y: &y[..1_200], groups: &[] };
    let smooth = kernel("matern52", 1.0, 0.4, &x);
    let exact = regress(&smooth, problem).unwrap();
    let (rmse, coverage) = accuracy(&exact, &y[1_200..]);
    assert!(rmse < 0.34 && (0.92..0.98).contains(&coverage), "{rmse} {coverage}");

    let noise = exact.noise / exact.amplitude;
    let variances = Variances::ungrouped(1.0, noise);
    let (inducing, cells) = (partition::distinct(problem, 100), partition::cells(problem, 100, 0));
    assert_eq!(cells.len(), 16);
    let found = posterior::predict_in(&smooth, problem, &variances, inducing, &cells).unwrap();
    let gaps =
        exact.predictions.iter().zip(&found.predictions).map(|(a, b)| (a.mean - b.mean).abs());
    assert!(mean(gaps) < 0.02);
}

#[test]
fn a_kernel_that_fits_only_locally_gets_intervals_for_its_whole_error() {
    let (x, y) = waves(2_400, 0.01);
    let problem = Problem { x: &x, y: &y[..2_000], groups: &[] };
    let fit = regress(&kernel("linear", 1.0, 1.0, &x), problem).unwrap();
    assert!(accuracy(&fit, &y[2_000..]).1 > 0.93);
}

#[test]
fn tuning_finds_the_lengthscale_of_a_draw() {
    let mut generator = Generator::new(3);
    let x = Points::draw(300, 1, || generator.unit());
    let matrix = kernel("matern32", 1.0, 0.05, &x).gram(300).unwrap();
    let factor = (matrix + DMatrix::identity(300, 300) * 0.01).cholesky().unwrap().l();
    let y = factor * DMatrix::from_fn(300, 1, |_, _| generator.normal());
    let problem = Problem { x: &x, y: y.as_slice(), groups: &[] };
    let matern = |at: &[f64]| tree("matern32", at[0].exp(), at[1].exp());
    let found = tune(problem, &matern, &[vec![0.0, 0.0]], 16).unwrap();
    assert!((0.035..0.07).contains(&found[1].exp()), "{found:?}");
}

#[test]
fn constant_targets_and_a_single_row_can_be_fitted() {
    let x = Points::new(1, vec![0.0, 0.5, 1.0]);
    for (y, groups) in [(&[0.0, 0.0][..], &[][..]), (&[0.0], &[]), (&[0.0, 0.0], &[1, 2, 1])] {
        let fit = regress(&kernel("rbf", 1.0, 1.0, &x), Problem { x: &x, y, groups }).unwrap();
        assert!(fit.predictions.iter().all(|it| it.mean == 0.0 && it.variance > 0.0));
    }
}
