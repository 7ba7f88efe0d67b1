//! A user's benchmark: a directory with a manifest, and a CSV file or Python that gives episodes.

mod episodes;
mod manifest;
mod raw;
mod rows;
mod series;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use manifest::{Manifest, SelectionConfig, SelectionRule};
use manifest::{Splits, Weights};
use parlatory_evaluator_base::{
    Bundle, FileError, InputError, Points, PythonOptions, file, limits, quote,
};
use parlatory_tables::{Columns, CsvFile};
pub use raw::RawEpisode;
pub use rows::{Rows, TrainRows, generator, sample};
use serde_json::{Map, Value, json};
pub use series::{DAY, Seasons, YEAR};
use sha2::{Digest, Sha256};

use crate::Result;
use crate::manifest::Manifest as CommonManifest;
use crate::{
    BenchmarkOptions, BenchmarkScript, CustomScoring, EpisodeSet, InputRanges, ProtocolError,
    ScoringSpec, Split, VerificationSpec,
};

pub const MANIFEST_FILE: &str = "benchmark.toml";

pub struct CustomBenchmark {
    pub directory: PathBuf,
    pub(super) manifest: Manifest,
    rows: Option<Rows>,
    /// The files that `[python]` names, as they were when they were hashed.
    files: BTreeMap<String, Arc<[u8]>>,
    /// The benchmark's own baselines. They are not tuned, and run in a candidate's jail.
    pub baselines: Vec<Bundle>,
    pub(super) context: Option<String>,
}

/// The episodes of a split, or the code that gives them when it is run in a jail.
pub enum EpisodeSource {
    Ready(Vec<RawEpisode>),
    Scripted(BenchmarkScript),
}

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

impl CustomBenchmark {
    pub(super) fn load(directory: &Path) -> Result<Self, FileError> {
        let path = directory.join(MANIFEST_FILE);
        if directory.is_file() {
            let message = "it is a file; name a benchmark's directory, which `kernel init` writes";
            return Err(FileError::with_message(directory, message));
        }
        if let Ok(false) = path.try_exists() {
            let message = format!("it has no {MANIFEST_FILE}; `parlatory kernel init` writes one");
            return Err(FileError::with_message(directory, message));
        }
        let manifest = Manifest::parse(&file::read_text(&path, limits::BUNDLE_BYTES)?);
        let manifest = manifest.map_err(|problems| FileError::new(&path, problems))?;

        let mut files = BTreeMap::new();
        for (python, split) in manifest.python.iter().flat_map(|p| Split::ALL.map(|s| (p, s))) {
            for name in python.files_of(split) {
                if !files.contains_key(name) {
                    let bytes = file::read(&directory.join(name), limits::DATA_BYTES)?;
                    files.insert(name.clone(), bytes.into());
                }
            }
        }
        let bundle = |name| Bundle::load(&directory.join(name), &PythonOptions::default());
        let text = |name| file::read_text(&directory.join(name), limits::BUNDLE_BYTES);
        Ok(Self {
            rows: manifest
                .data
                .as_ref()
                .map(|data| read_rows(directory, data, &manifest))
                .transpose()?,
            baselines: manifest.baselines.iter().map(bundle).collect::<Result<_, _>>()?,
            context: manifest.context.as_ref().map(text).transpose()?,
            directory: directory.to_owned(),
            manifest,
            files,
        })
    }

    /// The part of the manifest that built-in benchmarks have too.
    pub(super) fn common_manifest(&self) -> CommonManifest {
        let Manifest { episodes, verification, .. } = &self.manifest;
        let mut own = self.manifest.options.clone();
        let mut trials = VerificationSpec {
            trials: verification.trials,
            contract_trials: verification.contract_trials,
            dimensions: verification.dimensions.clone(),
            domain: verification.domain.clone(),
        };
        if let Some(rows) = &self.rows {
            own.insert("fit_rows".into(), episodes.fit_rows.into());
            own.insert("query_rows".into(), episodes.query_rows.into());
            if trials.dimensions.is_empty() {
                trials.dimensions.push(rows.all.x.dimension());
            }
            if trials.domain.is_empty() && !episodes.scale_inputs {
                trials.domain = rows.ranges.bounds().to_vec();
            }
        }
        if trials.domain.is_empty() {
            trials.domain.push([0.0, 1.0]);
        }
        CommonManifest {
            version: self.manifest.version,
            options: BenchmarkOptions {
                episodes_per_family: Some(episodes.per_group),
                own,
                ..BenchmarkOptions::default()
            },
            provenance: self.manifest.provenance.clone(),
            budget: self.manifest.budget,
            ..CommonManifest::bare(&self.manifest.name, trials)
        }
    }

    /// Everything that a score depends on, except the options.
    pub(super) fn contents(&self) -> Value {
        let files = self.files.iter().map(|(name, bytes)| (name.clone(), digest(bytes).into()));
        json!([self.manifest, files.collect::<Map<_, _>>(), self.baselines])
    }

    /// A digest that does not depend on the options.
    pub fn manifest_digest(&self) -> String {
        digest(self.contents().to_string().as_bytes())
    }

    /// A digest that depends only on the data.
    pub fn data_digest(&self) -> String {
        match &self.manifest.data {
            Some(data) => data.digest.clone(),
            None => {
                let groups = self.groups(Split::Test);
                digest(json!([self.manifest.name, groups]).to_string().as_bytes())
            }
        }
    }

    /// The files that the test split's data come from.
    pub fn test_files(&self) -> Vec<PathBuf> {
        let python = self.manifest.python.iter().flat_map(|it| it.files_of(Split::Test));
        let data = self.manifest.data.iter().map(|it| &it.file);
        let names = data.chain(python.filter(|name| !name.ends_with(".py")));
        names.map(|name| self.directory.join(name)).collect()
    }

    pub(super) fn groups(&self, split: Split) -> Vec<&str> {
        self.manifest.splits.groups(split).collect()
    }

    pub fn columns(&self) -> Option<&Columns> {
        self.rows.as_ref().map(|rows| &rows.columns)
    }

    pub fn rows(&self) -> Option<&Rows> {
        self.rows.as_ref()
    }

    /// `None` unless they are from a CSV file.
    pub fn train_rows(&self) -> Option<TrainRows> {
        let rows = self.rows.as_ref()?;
        Some(rows.train(Some(&rows.ranges).filter(|_| self.manifest.episodes.scale_inputs)))
    }

    /// The ranges that scale the inputs, if any: those of a CSV file's train rows, or else of
    /// `fit`.
    pub fn input_ranges(&self, fit: &Points) -> Option<InputRanges> {
        self.manifest.episodes.scale_inputs.then(|| match &self.rows {
            Some(rows) => rows.ranges.clone(),
            None => InputRanges::of(fit),
        })
    }

    pub(super) fn episode_source(
        &self,
        split: Split,
        options: &BenchmarkOptions,
    ) -> Result<EpisodeSource> {
        let Some(rows) = &self.rows else {
            let script = self.script(|python| &python.episodes, split, options);
            return Ok(EpisodeSource::Scripted(script.expect("it has data or a function")));
        };
        let mut config = self.manifest.episodes.clone();
        config.per_group = options.episodes_per_family.unwrap_or(config.per_group);
        if split == Split::Train {
            config.fit_rows = options.count("fit_rows", manifest::FIT_ROWS)?;
            config.query_rows = options.count("query_rows", manifest::QUERY_ROWS)?;
        }
        let episodes = rows.episodes(split, &self.manifest.splits, &config).ok_or_else(|| {
            ProtocolError::Episodes(InputError::new(format!(
                "the episodes of {split} would hold more than {} numbers; \
                 ask for fewer episodes, rows or inputs",
                episodes::SPLIT_NUMBERS
            )))
        });
        episodes.map(EpisodeSource::Ready)
    }

    fn script(
        &self,
        entry: fn(&manifest::PythonConfig) -> &Option<String>,
        split: Split,
        options: &BenchmarkOptions,
    ) -> Option<BenchmarkScript> {
        let python = self.manifest.python.as_ref()?;
        let with_bytes = |name: &String| (name.clone(), self.files[name].clone());
        let budget = self.manifest.budget;
        Some(BenchmarkScript {
            module: python.module.clone(),
            entry: entry(python).clone()?,
            split,
            seed: self.manifest.episodes.seed,
            groups: self.groups(split).into_iter().map(str::to_owned).collect(),
            episodes_per_group: options.episodes_per_family.unwrap_or(1),
            options: match split {
                Split::Train => options.own.clone(),
                _ => self.manifest.options.clone(),
            },
            run_seconds: budget.seconds() as u64,
            matrices_per_episode: budget.matrices(),
            files: python.files_of(split).map(with_bytes).collect(),
        })
    }

    /// Names, scales and weighs the episodes.
    pub(super) fn prepare(
        &self,
        split: Split,
        options: &BenchmarkOptions,
        raw: &[RawEpisode],
    ) -> Result<EpisodeSet> {
        self.check(split, raw).map_err(ProtocolError::Episodes)?;
        let scoring = &self.manifest.scoring;
        let mut episodes = Vec::new();
        let mut sizes = BTreeMap::<_, usize>::new();
        for episode in raw {
            let index = sizes.entry(&episode.group).or_default();
            let name = format!("{}:{split}-{index}", episode.group);
            let ranges = self.input_ranges(&episode.fit_x);
            let scale_targets = self.manifest.episodes.scale_targets;
            episodes.push(episode.prepare(name, ranges.as_ref(), scale_targets));
            *index += 1;
        }
        let weight = |episode: &RawEpisode| match scoring.weights {
            Weights::Groups => 1.0 / sizes[&episode.group] as f64,
            Weights::Episodes => 1.0,
            Weights::Rows => episode.query_y.len() as f64,
        };
        let names = episodes.iter().map(|episode| episode.name.clone());
        let spec = ScoringSpec {
            metric: scoring.metric.clone(),
            failure_penalty: scoring.failure_penalty,
            by_group: matches!(self.manifest.splits, Splits::Group { .. }),
            weights: names.zip(raw.iter().map(weight)).collect(),
        };
        Ok(EpisodeSet {
            label: None,
            split,
            episodes,
            rollouts: None,
            worst_weight: None,
            rules: Some(Box::new(CustomScoring {
                scoring: spec,
                run_seconds: self.manifest.budget.seconds() as u64,
                evaluator: self.script(|python| &python.evaluator, split, options),
                is_table: self.rows.is_some(),
            })),
        })
    }

    fn check(&self, split: Split, raw: &[RawEpisode]) -> Result<(), InputError> {
        let groups = self.groups(split);
        for (index, episode) in raw.iter().enumerate() {
            let place =
                |problem: InputError| problem.at(format_args!("episode {index} of {split}"));
            episode.check().map_err(place)?;
            if !groups.is_empty() && groups.binary_search(&episode.group.as_str()).is_err() {
                return Err(place(InputError::new(format!(
                    "its group {} is not one of {split}; yield only those in split.groups",
                    quote(&episode.group)
                ))));
            }
        }
        match raw {
            [] => Err(InputError::new(format!("{split} has no episode; yield one"))),
            _ => Ok(()),
        }
    }
}

fn read_rows(
    directory: &Path,
    data: &manifest::DataConfig,
    all: &Manifest,
) -> Result<Rows, FileError> {
    let path = directory.join(&data.file);
    let bytes = file::read(&path, limits::DATA_BYTES)?;
    let found = digest(&bytes);
    if found != data.digest {
        let message = format!(
            "it has changed since {MANIFEST_FILE} fixed its digest; restore it, or start a new \
             protocol by writing digest = \"{found}\" there"
        );
        return Err(FileError::with_message(&path, message));
    }
    let columns = data.columns();
    let mut csv_file = CsvFile::parse(&path, &file::decode(&path, &bytes)?, &columns.names())?;
    Rows::new(&mut csv_file, columns, &all.splits, &all.episodes)
}
