//! The benchmarks that are built into the binary.

use parlatory_evaluator_base::Points;
use parlatory_tables::Dataset;

use crate::Result;
use crate::rollout;

mod bbo;
pub mod enzyme;
pub mod glucose;
mod greenhouse;
mod laws;
pub mod patients;

use crate::manifest::EpisodeSeeds;
use crate::{BenchmarkOptions, Episode};

/// The text of a file in `resources/benchmarks/`.
macro_rules! resource {
    ($path:expr) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../resources/benchmarks/", $path))
    };
}
use resource;

/// `enzyme` and `glucose` use these too, under other names.
pub const BBO_BASELINES: &str = resource!("bbo/baselines.json");

pub struct BuiltIn {
    pub name: &'static str,
    pub manifest: &'static str,
    pub kind: BuiltInKind,
}

pub enum BuiltInKind {
    Dataset(fn(&BenchmarkOptions) -> Dataset),
    Families(Generators),
    Patients,
}

/// How a benchmark with families makes its episodes.
pub struct Generators {
    pub episode: fn(&EpisodeSeeds<'_>, &BenchmarkOptions) -> Episode,
    /// Checks the options that only this benchmark has.
    pub normalise_options: fn(&mut BenchmarkOptions) -> Result<()>,
    pub rollout: Option<fn(&EpisodeSeeds<'_>) -> rollout::RolloutStart>,
    /// Published data, by family. It is part of the digest, and no secret can hide it.
    pub records: &'static [(&'static str, &'static str)],
    pub baselines: &'static str,
}

pub const BUILT_IN: &[BuiltIn] = &[
    BuiltIn {
        name: "bbo",
        manifest: resource!("bbo/benchmark.toml"),
        kind: BuiltInKind::Families(Generators {
            episode: bbo::episode,
            normalise_options: |_| Ok(()),
            rollout: Some(bbo::rollout),
            records: &[],
            baselines: BBO_BASELINES,
        }),
    },
    BuiltIn {
        name: "greenhouse",
        manifest: resource!("greenhouse/benchmark.toml"),
        kind: BuiltInKind::Families(Generators {
            episode: greenhouse::episode,
            normalise_options: |_| Ok(()),
            rollout: None,
            records: greenhouse::RECORDS,
            baselines: resource!("greenhouse/baselines.json"),
        }),
    },
    BuiltIn {
        name: "enzyme",
        manifest: resource!("enzyme/benchmark.toml"),
        kind: BuiltInKind::Families(Generators {
            episode: enzyme::episode,
            normalise_options: enzyme::normalise_options,
            rollout: None,
            records: &[],
            baselines: BBO_BASELINES,
        }),
    },
    BuiltIn {
        name: "glucose",
        manifest: resource!("glucose/benchmark.toml"),
        kind: BuiltInKind::Patients,
    },
    BuiltIn {
        name: "sine",
        manifest: resource!("sine/benchmark.toml"),
        kind: BuiltInKind::Dataset(sine),
    },
];

/// sin 3x at evenly spaced points of [-1, 1], rounded as numpy's `linspace` rounds them.
fn sine(options: &BenchmarkOptions) -> Dataset {
    let gaps = options.points.expect("the manifest has a default") - 1;
    let before_end = (0..gaps).map(|index| index as f64 * (2.0 / gaps as f64) - 1.0);
    let x: Vec<_> = before_end.chain([1.0]).collect();
    let y = x.iter().map(|x| (3.0 * x).sin()).collect();
    Dataset::new(Points::new(1, x), y)
}
