//! The leaves of a closure tree: each base kind, with its settings and their defaults.

use std::f64::consts::TAU;
use std::rc::Rc;

use parlatory_evaluator_base::Result;
use parlatory_evaluator_base::array::Array;
use parlatory_evaluator_base::json::Value;
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::{InputError, Points};

use super::{CostBudget, Kernel, Stationary};

const KINDS: &str = "one of linear, rbf, matern12, matern32, matern52, rq, periodic, \
                     spectral_mixture, rff, ard_rbf, ard_matern32, ard_matern52";

/// Validates a base node and binds it to `x`. Its `op` is ignored.
pub fn read(node: &Value, x: &Rc<Points>, budget: &mut CostBudget) -> Result<Kernel> {
    let kind = node.required("kind", Ok)?;
    let variance = node.optional("variance", non_negative)?.unwrap_or(1.0);
    let name = kind.text().unwrap_or_default();
    if name == "linear" {
        return Ok(Kernel::inner(Rc::clone(x), budget)?.scaled(variance));
    }

    let setting = |key| Ok::<_, InputError>(node.optional(key, positive)?.unwrap_or(1.0));
    // Kernaut checks this even for the kinds that have no use for it.
    let lengthscale = setting("lengthscale")?;
    let function = match name {
        "rff" => {
            let features = fourier_features(node, lengthscale, x, budget)?;
            return Ok(Kernel::inner(features, budget)?.scaled(variance));
        }
        "rbf" => Stationary::Rbf { lengthscale },
        "matern12" => Stationary::Matern12 { lengthscale },
        "matern32" => Stationary::Matern32 { lengthscale },
        "matern52" => Stationary::Matern52 { lengthscale },
        "rq" => Stationary::RationalQuadratic { lengthscale, alpha: setting("alpha")? },
        "periodic" => Stationary::Periodic { lengthscale, period: setting("period")? },
        "spectral_mixture" => spectral_mixture(node, x.dimension())?,
        "ard_rbf" => Stationary::Rbf { lengthscale: 1.0 },
        "ard_matern32" => Stationary::Matern32 { lengthscale: 1.0 },
        "ard_matern52" => Stationary::Matern52 { lengthscale: 1.0 },
        _ => return Err(kind.mismatch(KINDS).at("kind")),
    };
    budget.per_entry(function.work(x.dimension()))?;

    let points = if name.starts_with("ard_") {
        let lengths = node.required("lengthscales", |value| lengthscales(value, x.dimension()))?;
        budget.per_row(x.dimension(), 1)?;
        Rc::new(Points::clone(x).map(|axis, value| value / lengths[axis]))
    } else {
        Rc::clone(x)
    };
    Ok(Kernel::Stationary(function, points).scaled(variance))
}

/// The keys of a valid base node that [`read`] does not use.
pub fn unread(node: &Value) -> impl Iterator<Item = &str> {
    let kind = node.get("kind").and_then(|kind| kind.text().ok());
    let settings: &[&str] = match kind.unwrap_or_default() {
        "linear" => &[],
        "rq" => &["lengthscale", "alpha"],
        "periodic" => &["lengthscale", "period"],
        "spectral_mixture" => &["weights", "means", "scales"],
        "rff" if has_frequencies(node) => &["omega", "bias"],
        "rff" => &["omega", "lengthscale", "features", "seed"],
        name if name.starts_with("ard_") => &["lengthscales"],
        _ => &["lengthscale"],
    };
    node.keys().filter(|key| !["op", "kind", "variance"].contains(key) && !settings.contains(key))
}

fn has_frequencies(node: &Value) -> bool {
    node.get("omega").is_some_and(|omega| *omega != Value::Null)
}

pub fn non_negative(value: &Value) -> Result<f64> {
    Some(value.float()?).filter(|&number| number >= 0.0).ok_or_else(|| value.mismatch("at least 0"))
}

fn positive(value: &Value) -> Result<f64> {
    Some(value.float()?).filter(|&number| number > 0.0).ok_or_else(|| value.mismatch("above 0"))
}

fn require(holds: bool, message: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(InputError::new(message)) }
}

/// One lengthscale for each axis.
fn lengthscales(value: &Value, dimension: usize) -> Result<Vec<f64>> {
    if matches!(value, Value::Object(_)) && value.get("encoding").is_none() {
        return geometric_ramp(value, dimension);
    }
    let array = Array::read(value)?;
    require(array.values.iter().all(|&length| length > 0.0), "must all be above 0")?;
    match array.values[..] {
        [length] => Ok(vec![length; dimension]),
        _ => array.into_flat(dimension),
    }
}

fn geometric_ramp(ramp: &Value, dimension: usize) -> Result<Vec<f64>> {
    ramp.required("mode", |mode| mode.keyword("geometric_ramp"))?;
    let first = ramp.required("min", positive)?;
    let last = ramp.required("max", positive)?;
    let steps = (dimension - 1).max(1) as f64;
    Ok((0..dimension).map(|axis| first * (last / first).powf(axis as f64 / steps)).collect())
}

fn spectral_mixture(node: &Value, dimension: usize) -> Result<Stationary> {
    let weights = node.required("weights", |value| {
        let weights = Array::read(value)?.values;
        require(weights.iter().all(|&weight| weight >= 0.0), "must all be at least 0")?;
        require(weights.iter().any(|&weight| weight > 0.0), "must not all be 0")?;
        Ok(weights)
    })?;
    let count = weights.len();
    let per_component = |value| {
        let values = Array::read(value)?.values;
        match values.len() {
            found if found == count || found == count * dimension => {
                Ok(Points::new(found / count, values))
            }
            _ => Err(InputError::new(format!(
                "must have the shape [{count}] or [{count}, {dimension}], to match the weights"
            ))),
        }
    };
    let means = node.required("means", per_component)?;
    let scales = node.required("scales", |value| {
        let scales = per_component(value)?;
        require(scales.values().iter().all(|&scale| scale >= 0.0), "must all be at least 0")?;
        Ok(scales)
    })?;
    Ok(Stationary::SpectralMixture { weights, means, scales })
}

/// `sqrt(2 / M) cos(omega x + bias)` for each row. The frequencies are given, or drawn from a seed.
fn fourier_features(
    node: &Value,
    lengthscale: f64,
    x: &Points,
    budget: &mut CostBudget,
) -> Result<Points> {
    let dimension = x.dimension();
    let (omega, bias) = if has_frequencies(node) {
        let omega = node.required("omega", |v| Array::read(v)?.into_rows(None, Some(dimension)))?;
        let bias = node.required("bias", |v| Array::read(v)?.into_flat(omega.count()))?;
        budget.waves(omega.count(), dimension).map_err(|problem| problem.at("omega"))?;
        (omega, bias)
    } else {
        let count = node.optional("features", feature_count)?.unwrap_or(64);
        budget.waves(count, dimension).map_err(|problem| problem.at("features"))?;
        let mut generator = Generator::new(node.optional("seed", Value::natural)?.unwrap_or(0));
        let omega = (0..count * dimension).map(|_| generator.normal() / lengthscale).collect();
        let bias = (0..count).map(|_| generator.uniform(0.0, TAU)).collect();
        (Points::new(dimension, omega), bias)
    };
    let amplitude = (2.0 / bias.len() as f64).sqrt();
    Ok(x.project(&omega).map(|wave, phase| amplitude * (phase + bias[wave]).cos()))
}

fn feature_count(value: &Value) -> Result<usize> {
    match value.natural()? {
        0 => Err(value.mismatch("at least 1")),
        count => Ok(count.try_into().unwrap_or(usize::MAX)),
    }
}
