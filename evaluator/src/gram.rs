//! Builds a kernel from the candidate's reply, as its contract specifies.

use std::rc::Rc;

use nalgebra::DMatrix;
use parlatory_evaluator_base::array::Array;
use parlatory_evaluator_base::json::{self, Value};
use parlatory_evaluator_base::{Bundle, Contract, InputError, Points};
use parlatory_gp::GramBlocks;
use parlatory_gp::kernel::{self, CostBudget, Kernel};

use crate::Failure;

/// Computes a kernel's matrix, for a candidate in its jail or for a baseline.
pub type GramFn<'a> = dyn FnMut(&Points) -> Result<DMatrix<f64>, Failure> + 'a;

/// Computes the blocks that a fit needs. The second argument is the number of fit rows.
pub type GramBlocksFn<'a> = dyn FnMut(&Points, usize) -> Result<GramBlocks, Failure> + 'a;

/// The base kernel of a bundle whose parameters name none.
const DEFAULT_BASE: &str = r#"{"kind": "matern52", "lengthscale": 0.5}"#;

/// For the contracts whose function gives one of `rows` for each point of `x`.
pub(crate) fn of_rows(bundle: &Bundle, x: &Points, rows: Points) -> Result<Kernel, InputError> {
    let budget = &mut CostBudget::new(x.count());
    let (transforms, residual_base) = match bundle.contract {
        Contract::InputTransform => (true, None),
        Contract::ResidualInputTransform => (true, Some("residual_base_kernel")),
        Contract::ResidualFeatureMap => (false, Some("base_kernel")),
        _ => (false, None),
    };
    let mut kernel = if transforms {
        named_base(bundle, "base_kernel", rows, budget)?
    } else {
        Kernel::inner(rows, budget).map_err(in_result(bundle))?
    };
    if let Some(key) = residual_base {
        let base = named_base(bundle, key, x.clone(), budget)?;
        kernel = Kernel::Sum(vec![base, kernel.scaled(residual_variance(bundle)?)]);
    }
    if bundle.contract == Contract::AdditiveFeatureMap {
        kernel = kernel.scaled(1.0 / x.dimension() as f64);
    }
    Ok(kernel)
}

pub(crate) fn of_tree(bundle: &Bundle, x: &Points, tree: &Value) -> Result<Kernel, InputError> {
    Kernel::of_tree(tree, x).map_err(in_result(bundle))
}

pub(crate) fn of_spectrum(
    bundle: &Bundle,
    x: &Points,
    spectrum: &Value,
) -> Result<Kernel, InputError> {
    let build = || {
        let frequencies = spectrum.required("frequencies", |frequencies| {
            Array::read(frequencies)?.into_rows(None, Some(x.dimension()))
        })?;
        let weights = spectrum
            .required("weights", |weights| Array::read(weights)?.into_flat(frequencies.count()))?;
        Kernel::spectral(&frequencies, &weights, x, &mut CostBudget::new(x.count()))
    };
    build().map_err(in_result(bundle))
}

/// Starts an error's path at the call that returned the value.
pub(crate) fn in_result(bundle: &Bundle) -> impl Fn(InputError) -> InputError + Copy {
    move |problem| problem.at(format_args!("{}()", bundle.contract.function()))
}

/// The base kernel at `key` in the bundle's parameters. The evaluator reads its own copy of them.
fn named_base(
    bundle: &Bundle,
    key: &str,
    points: Points,
    budget: &mut CostBudget,
) -> Result<Kernel, InputError> {
    let default = json::parse(DEFAULT_BASE)?;
    let node = bundle.parameters.get(key).unwrap_or(&default);
    kernel::read_base(node, &Rc::new(points), budget)
        .map_err(|problem| problem.at(key).at("parameters"))
}

fn residual_variance(bundle: &Bundle) -> Result<f64, InputError> {
    let weight = bundle.parameters.optional("residual_weight", Value::float);
    Ok(weight.map_err(|problem| problem.at("parameters"))?.unwrap_or(1.0).powi(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Matern 5/2 at a distance of one lengthscale.
    const MATERN: f64 = 0.5239941088318203;

    fn x() -> Points {
        Points::new(2, vec![0.0, 0.0, 0.5, 0.0])
    }

    fn bundle(contract: Contract, parameters: &str) -> Bundle {
        Bundle::new("test", contract, "pass", json::parse(parameters).unwrap())
    }

    fn entry(contract: Contract, parameters: &str, rows: [f64; 2]) -> Result<f64, String> {
        let rows = Points::new(1, rows.into());
        let kernel = of_rows(&bundle(contract, parameters), &x(), rows);
        Ok(kernel.map_err(|p| p.to_string())?.gram(2).unwrap()[(0, 1)])
    }

    #[test]
    fn each_contract_builds_its_matrix() {
        let bases = r#"{"base_kernel": {"kind": "linear", "op": "sum"}, "residual_weight": "-2"}"#;
        let unit_base = r#"{"base_kernel": {"kind": "matern52"}}"#;
        let ignored = r#"{"base_lengthscale": 9}"#;
        for (contract, parameters, rows, expected) in [
            (Contract::FeatureMap, "{}", [2.0, 3.0], 6.0),
            (Contract::ResidualFeatureMap, "{}", [2.0, 3.0], MATERN + 6.0),
            (Contract::AdditiveFeatureMap, "{}", [2.0, 3.0], 3.0),
            (Contract::InputTransform, ignored, [1.0, 1.5], MATERN),
            (Contract::InputTransform, unit_base, [1.0, 2.0], MATERN),
            (Contract::ResidualInputTransform, bases, [2.0, 3.0], MATERN + 24.0),
        ] {
            let found = entry(contract, parameters, rows).unwrap();
            assert!((found - expected).abs() < 1e-14, "{contract}: {found}");
        }
    }

    #[test]
    fn a_spectrum_needs_a_weight_for_each_frequency() {
        let gram = |frequencies: &str| {
            let reply = format!(r#"{{"frequencies": {frequencies}, "weights": [[2, -2]]}}"#);
            let reply = json::parse(&reply).unwrap();
            of_spectrum(&bundle(Contract::Spectral, "{}"), &x(), &reply).map_err(|p| p.to_string())
        };
        let found = gram("[[0, 0], [2, 7]]").unwrap().gram(2).unwrap()[(0, 1)];
        assert!((found - 2.0 - 2.0 * 1.0_f64.cos()).abs() < 1e-14);
        let refused = |frequencies| gram(frequencies).unwrap_err();
        assert!(refused("[[0], [2]]").starts_with("spectral_components().frequencies: "));
        assert!(refused("[[0, 0]]").starts_with("spectral_components().weights: "));
    }

    #[test]
    fn an_error_names_the_parameter() {
        assert_eq!(
            entry(Contract::InputTransform, r#"{"base_kernel": 1}"#, [1.0; 2]).unwrap_err(),
            "parameters.base_kernel: must be an object, not 1"
        );
    }
}
