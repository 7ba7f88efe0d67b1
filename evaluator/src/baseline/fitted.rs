//! The standard kernels of a CSV benchmark, each fitted to the train rows by marginal likelihood.

use parlatory_benchmarks::custom::{Seasons, TrainRows};
use parlatory_benchmarks::{Baseline, InputRanges};
use parlatory_gp::regression::{self, Problem};
use serde_json::{Value, json};

/// With more inputs, a lengthscale for each is slow to fit, and few tables have the rows for it.
const MAX_ARD_INPUTS: usize = 64;
/// The lengthscales that a fit starts from, as shares of the inputs' diagonal.
const FIRST_LENGTHS: [f64; 3] = [0.5, 0.1, 0.02];

/// The tree of a kind. Each call of the first argument gives the next of its parameters, which
/// starts at 1. The second is one more, which starts at each of [`FIRST_LENGTHS`].
type Shape<'a> = Box<dyn Fn(&mut dyn FnMut() -> f64, f64) -> Value + Send + Sync + 'a>;

/// A kind of kernel, with parameters that are still to be fitted.
pub struct Family<'a> {
    kind: &'static str,
    shape: Shape<'a>,
    rows: &'a TrainRows,
}

/// How far the inputs spread.
#[derive(Clone)]
struct Extent {
    widths: Vec<f64>,
    diagonal: f64,
}

impl Family<'_> {
    /// `None` if no parameters give a valid covariance.
    pub fn fit(&self, steps: usize) -> Option<Baseline> {
        let baseline = |logarithms: &[f64]| {
            let mut rest = logarithms[1..].iter();
            let next = &mut || rest.next().expect("they were counted").exp();
            Baseline::tuned(self.kind, &(self.shape)(next, logarithms[0].exp()))
        };
        let mut count = 0;
        let counted = &mut || {
            count += 1;
            1.0
        };
        (self.shape)(counted, 1.0);
        let starts = FIRST_LENGTHS.map(|length| [vec![length.ln()], vec![0.0; count]].concat());
        let TrainRows { x, y, groups, .. } = self.rows;
        let tree = |logarithms: &[f64]| baseline(logarithms).tree().clone();
        Some(baseline(&regression::tune(Problem { x, y, groups }, &tree, &starts, steps)?))
    }
}

/// The kinds that suit `rows`, the slowest to fit first.
pub fn families(rows: &TrainRows) -> Vec<Family<'_>> {
    let extent = Extent::of(rows);
    let mut shapes = Vec::<(_, Shape<'_>)>::new();
    if let Some((axis, seasons)) = &rows.time {
        let Seasons { calendar, spectrum, .. } = seasons;
        let kinds = [
            ("trend_cycle", &calendar[..], &spectrum[..], !spectrum.is_empty()),
            ("trend_season", calendar, &[], !calendar.is_empty()),
            ("trend", &[], &[], true),
        ];
        for (kind, exact, estimated, _) in kinds.into_iter().filter(|it| it.3) {
            let extent = extent.clone();
            let periods = [exact, estimated];
            let shape = move |next: &mut dyn FnMut() -> f64, length| {
                extent.series(next, length, *axis, seasons.step, periods)
            };
            shapes.push((kind, Box::new(shape)));
        }
        // With nothing to fit, it can follow a series that moves as train never did.
        let walk = extent.in_time(*axis, base("matern12", 1.0, 10.0 * extent.widths[*axis]));
        shapes.push(("random_walk", Box::new(move |_, _| walk.clone())));
    }
    let has_ard = extent.has_ard();
    let kinds = ["ard_matern52", "ard_rbf"].into_iter().filter(|_| has_ard);
    let others = [
        "rq",
        "matern52_plus_linear",
        "periodic",
        "rbf",
        "matern52",
        "matern32",
        "matern12",
        "linear",
    ];
    for kind in kinds.chain(others) {
        let extent = extent.clone();
        shapes.push((kind, Box::new(move |next, length| extent.standard(kind, next, length))));
    }
    shapes.into_iter().map(|(kind, shape)| Family { kind, shape, rows }).collect()
}

fn base(kind: &str, variance: f64, lengthscale: f64) -> Value {
    json!({"op": "base", "kind": kind, "variance": variance, "lengthscale": lengthscale})
}

fn combined(op: &str, mut children: Vec<Value>) -> Value {
    if children.len() == 1 { children.remove(0) } else { json!({"op": op, "children": children}) }
}

impl Extent {
    fn of(rows: &TrainRows) -> Self {
        let ranges = InputRanges::of(&rows.x);
        let widths: Vec<_> = (0..rows.x.dimension()).map(|axis| ranges.width(axis)).collect();
        Self { diagonal: widths.iter().map(|width| width * width).sum::<f64>().sqrt(), widths }
    }

    fn has_ard(&self) -> bool {
        (2..=MAX_ARD_INPUTS).contains(&self.widths.len())
    }

    fn linear(&self, variance: f64) -> Value {
        json!({"op": "base", "kind": "linear", "variance": variance / self.diagonal.powi(2)})
    }

    fn standard(&self, kind: &str, next: &mut dyn FnMut() -> f64, length: f64) -> Value {
        let root = (self.widths.len() as f64).sqrt();
        let mut tree = base(kind, next(), length * self.diagonal);
        match kind {
            "linear" => return self.linear(tree["variance"].as_f64().unwrap_or(1.0)),
            "matern52_plus_linear" => {
                tree["kind"] = json!("matern52");
                return combined("sum", vec![tree, self.linear(next())]);
            }
            "rq" => tree["alpha"] = json!(next()),
            "periodic" => {
                tree["lengthscale"] = json!(next() * root);
                tree["period"] = json!(4.0 * length * self.diagonal / root);
            }
            "ard_rbf" | "ard_matern52" => {
                let each = self.widths.iter().map(|width| next() * length * root * width);
                let each: Vec<_> = each.collect();
                return json!({"op": "base", "kind": kind, "variance": tree["variance"], "lengthscales": each});
            }
            _ => {}
        }
        tree
    }

    /// A smooth trend in all the inputs, and in time: seasons that may drift, and departures that
    /// fade. The first `periods` are exact, and the second are fitted too.
    fn series(
        &self,
        next: &mut dyn FnMut() -> f64,
        length: f64,
        axis: usize,
        step: f64,
        [exact, estimated]: [&[f64]; 2],
    ) -> Value {
        let span = self.widths[axis];
        let smooth = if self.has_ard() { "ard_matern52" } else { "matern52" };
        let mut terms = vec![self.standard(smooth, next, length), self.linear(next())];
        let mut in_time = vec![base("matern12", 0.01 * next(), 4.0 * step * next())];

        // Multiplying a parameter by e moves the end of the series by an eighth of a cycle.
        let fitted = estimated.iter().map(|period| period * next().powf(period / span / 8.0));
        let periods: Vec<_> = exact.iter().copied().chain(fitted).collect();
        if !periods.is_empty() {
            let season = |period| {
                let mut tree = base("periodic", 0.3 * next(), next());
                tree["period"] = json!(period);
                tree
            };
            let seasons = combined("sum", periods.into_iter().map(season).collect());
            in_time.push(combined("product", vec![seasons, base("rbf", 1.0, 2.0 * span * next())]));
        }
        terms.push(self.in_time(axis, combined("sum", in_time)));
        combined("sum", terms)
    }

    /// `child` on the coordinate `axis` alone.
    fn in_time(&self, axis: usize, child: Value) -> Value {
        let matrix: Vec<_> = (0..self.widths.len()).map(|it| [f64::from(it == axis)]).collect();
        json!({"op": "pullback", "matrix": matrix, "child": child})
    }
}
