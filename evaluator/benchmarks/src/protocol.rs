//! A benchmark with everything fixed that a score depends on.

use std::path::Path;
use std::sync::Arc;

use parlatory_evaluator_base::Secret;
use parlatory_tables::Dataset;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::Result;
use crate::built_in::patients::Patients;
use crate::built_in::{BBO_BASELINES, BUILT_IN, BuiltInKind, Generators, enzyme, glucose};
use crate::custom::{CustomBenchmark, EpisodeSource, RawEpisode, SelectionConfig};
use crate::manifest::{BenchmarkBudget, Manifest, Provenance};
use crate::{
    Baseline, BenchmarkOptions, EpisodeSet, InputRanges, ProtocolError, ProtocolId, Split,
    Standardiser, Suite, SuiteData, VerificationSpec, baseline, rollout,
};

/// Goes up whenever the code that makes or scores the episodes of a CSV file changes a result.
const TABLE_SCORING: u32 = 2;

#[derive(Clone)]
pub struct Protocol {
    /// Its options are the ones in force.
    manifest: Manifest,
    source: Source,
    protocol_id: ProtocolId,
    /// Differs from that where the way of scoring has been corrected.
    lineage_id: ProtocolId,
}

#[derive(Clone)]
enum Source {
    Dataset(Dataset),
    Families(&'static Generators, Option<Secret>),
    Patients(Arc<Patients>),
    Custom(Arc<CustomBenchmark>),
}

impl Protocol {
    /// A built-in benchmark by its name, or a user's by its directory.
    pub fn open(benchmark: &Path, options: &BenchmarkOptions) -> Result<Self> {
        let name = benchmark.to_string_lossy();
        let is_built_in = BUILT_IN.iter().any(|built_in| built_in.name == name);
        if is_built_in || !(name.contains('/') || benchmark.exists()) {
            return Self::built_in(&name, options);
        }
        let custom = CustomBenchmark::load(benchmark)?;
        Self::new(custom.common_manifest(), Source::Custom(custom.into())).with(options)
    }

    pub fn built_in(name: &str, options: &BenchmarkOptions) -> Result<Self> {
        let Some(benchmark) = BUILT_IN.iter().find(|benchmark| benchmark.name == name) else {
            let known: Vec<_> = BUILT_IN.iter().map(|benchmark| benchmark.name).collect();
            return Err(ProtocolError::Unknown { name: name.to_owned(), known: known.join(", ") });
        };
        let mut manifest: Manifest =
            toml::from_str(benchmark.manifest).expect("the embedded manifests are valid");
        let options = &mut options.clone();
        let source = match &benchmark.kind {
            BuiltInKind::Families(generators) => Source::Families(generators, None),
            BuiltInKind::Patients => {
                Source::Patients(Patients::open(&mut manifest, options)?.into())
            }
            BuiltInKind::Dataset(make) => {
                Source::Dataset(make(&options.over(&manifest.options, name)?))
            }
        };
        Self::with_options(manifest, source, options)
    }

    /// A user's own data, scored in-sample.
    pub fn for_dataset(dataset: Dataset) -> Self {
        let manifest = Manifest::bare("data", VerificationSpec::standard(dataset.x().dimension()));
        Self::new(manifest, Source::Dataset(dataset))
    }

    /// The same, with inputs from 0 to 1 and standardised targets, as `kernel predict` fits them.
    pub fn for_scaled_dataset(dataset: Dataset) -> Self {
        let x = InputRanges::of(dataset.x()).scale(dataset.x().clone());
        let mut scaled = Dataset::new(x, Standardiser::of(dataset.y()).apply(dataset.y()));
        (scaled.is_scaled, scaled.source) = (true, dataset.source.clone());
        let Self { mut manifest, lineage_id, .. } = Self::for_dataset(dataset);
        manifest.verification.domain = vec![[0.0, 1.0]];
        Self { lineage_id, ..Self::new(manifest, Source::Dataset(scaled)) }
    }

    fn new(manifest: Manifest, source: Source) -> Self {
        let contents = match &source {
            Source::Dataset(dataset) => json!(dataset),
            Source::Families(generators, secret) => json!({
                "records": generators.records,
                "baselines": generators.baselines,
                "secret": secret.as_ref().map(|secret| secret.seed("digest").to_string()),
            }),
            Source::Patients(patients) => json!([patients.trials, BBO_BASELINES]),
            Source::Custom(custom) => custom.contents(),
        };
        let id = |digested: Value| ProtocolId {
            protocol_name: manifest.name.clone(),
            protocol_version: manifest.version,
            protocol_digest: hex::encode(Sha256::digest(digested.to_string())),
            protocol_note: manifest.note.clone(),
        };
        let lineage_id = id(json!([manifest, contents]));
        let protocol_id = match &source {
            Source::Custom(custom) if custom.rows().is_some() => {
                id(json!([lineage_id.protocol_digest, TABLE_SCORING]))
            }
            _ => lineage_id.clone(),
        };
        Self { manifest, source, protocol_id, lineage_id }
    }

    /// The protocol that differs from this one by `options`.
    pub fn with(&self, options: &BenchmarkOptions) -> Result<Self> {
        let changed = Self::with_options(self.manifest.clone(), self.source.clone(), options)?;
        Ok(if changed.protocol_id == self.protocol_id { self.clone() } else { changed })
    }

    fn with_options(
        mut manifest: Manifest,
        source: Source,
        options: &BenchmarkOptions,
    ) -> Result<Self> {
        manifest.options = options.over(&manifest.options, &manifest.name)?;
        if let Source::Families(generators, _) = source {
            (generators.normalise_options)(&mut manifest.options)?;
        }
        Ok(Self::new(manifest, source))
    }

    /// Refuses a protocol that has no seeds for a secret to change.
    pub fn check_seeded(&self) -> Result<()> {
        self.generators().map(drop)
    }

    /// The protocol whose episodes come from seeds that only the holder of `secret` knows.
    pub fn with_secret(self, secret: Secret) -> Result<Self> {
        let source = Source::Families(self.generators()?, Some(secret));
        Ok(Self::new(self.manifest, source))
    }

    fn generators(&self) -> Result<&'static Generators> {
        match self.source {
            Source::Families(generators, _) => Ok(generators),
            _ => Err(ProtocolError::unsupported(&self.manifest.name, "--secret")),
        }
    }

    pub fn id(&self) -> &ProtocolId {
        &self.protocol_id
    }

    /// The id of the first protocol that this manifest and these options had. Every correction of
    /// it keeps that one's archive and selection.
    pub fn lineage_id(&self) -> &ProtocolId {
        &self.lineage_id
    }

    pub fn verification(&self) -> &VerificationSpec {
        &self.manifest.verification
    }

    /// Empty where novelty is not measured.
    pub fn novelty_dimensions(&self) -> &[usize] {
        &self.manifest.novelty_dimensions
    }

    /// The data, if the protocol scores in-sample.
    pub fn dataset(&self) -> Option<&Dataset> {
        match &self.source {
            Source::Dataset(dataset) => Some(dataset),
            _ => None,
        }
    }

    /// The benchmark, if it is a user's.
    pub fn custom(&self) -> Option<&CustomBenchmark> {
        match &self.source {
            Source::Custom(custom) => Some(custom),
            _ => None,
        }
    }

    /// The user's directory or file that holds every split, and that no jail may read.
    pub fn private_path(&self) -> Option<&Path> {
        match &self.source {
            Source::Custom(custom) => Some(&custom.directory),
            Source::Patients(patients) => patients.path.as_deref(),
            _ => None,
        }
    }

    /// What a search is told about the problem.
    pub fn context(&self) -> Option<&str> {
        self.custom().map_or(&self.manifest.context, |custom| &custom.context).as_deref()
    }

    pub fn provenance(&self) -> &Provenance {
        &self.manifest.provenance
    }

    pub fn budget(&self) -> &BenchmarkBudget {
        &self.manifest.budget
    }

    pub fn selection(&self) -> SelectionConfig {
        self.custom().map(|custom| custom.manifest.selection).unwrap_or_default()
    }

    /// The groups or families that the manifest gives to `split`.
    pub fn groups(&self, split: Split) -> Vec<&str> {
        let families = self.manifest.splits.get(&split).into_iter();
        let families = families.flat_map(|all| &all.families).map(String::as_str);
        self.custom().map_or_else(|| families.collect(), |custom| custom.groups(split))
    }

    /// Whether anyone can look the targets up, whatever the seeds are.
    pub fn has_public_data(&self) -> bool {
        matches!(self.source, Source::Families(generators, _) if !generators.records.is_empty())
    }

    /// Whether anyone can work the targets out, although a secret would prevent that.
    pub fn has_public_seeds(&self) -> bool {
        matches!(self.source, Source::Families(_, None)) && !self.has_public_data()
    }

    /// Kernaut's baselines, of which the best on train are kept. A user's benchmark has none.
    pub fn baselines(&self) -> Vec<Baseline> {
        let listed = |list: &str| match &self.manifest.baseline_prefix {
            Some(prefix) => Baseline::list(&list.replace("meta_", prefix)),
            None => Baseline::list(list),
        };
        match &self.source {
            Source::Dataset(dataset) => baseline::for_dataset(dataset),
            Source::Families(generators, _) => listed(generators.baselines),
            Source::Patients(_) => listed(BBO_BASELINES),
            Source::Custom(_) => Vec::new(),
        }
    }

    /// Where the episodes of a user's benchmark come from.
    pub fn episode_source(&self, split: Split) -> Result<Option<EpisodeSource>> {
        let episode_source =
            |custom: &CustomBenchmark| custom.episode_source(split, &self.manifest.options);
        self.custom().map(episode_source).transpose()
    }

    /// Builds a user's suite from the episodes of its [`Self::episode_source`].
    pub fn suite_of(&self, split: Split, raw: &[RawEpisode]) -> Result<Suite> {
        let custom = self.custom().expect("only a user's benchmark has a supply");
        Ok(Suite {
            protocol_id: self.protocol_id.clone(),
            data: SuiteData::Episodes(custom.prepare(split, &self.manifest.options, raw)?),
        })
    }

    /// The data of `split`, with a rollout on each episode's function if a length is given.
    pub fn suite(&self, split: Split, rollouts: Option<rollout::RolloutLength>) -> Result<Suite> {
        let Manifest { name, options, .. } = &self.manifest;
        let no_rollouts = || ProtocolError::unsupported(name, "--rollouts");
        let set_of = |episodes| EpisodeSet {
            label: self.manifest.label.clone(),
            split,
            episodes,
            rollouts: None,
            worst_weight: None,
            rules: None,
        };
        let data = match (&self.source, self.manifest.splits.get(&split)) {
            (Source::Dataset(_) | Source::Patients(_) | Source::Custom(_), _)
                if rollouts.is_some() =>
            {
                return Err(no_rollouts());
            }
            (Source::Custom(custom), _) => {
                return match custom.episode_source(split, options)? {
                    EpisodeSource::Ready(raw) => self.suite_of(split, &raw),
                    EpisodeSource::Scripted(_) => Err(ProtocolError::Scripted(name.clone())),
                };
            }
            (Source::Dataset(dataset), _) if split == Split::Train => {
                SuiteData::InSample(dataset.clone())
            }
            (Source::Families(generators, secret), Some(families)) => {
                let each = options.episodes_per_family.unwrap_or(1);
                let episode_seeds = families.episode_seeds(each, secret.as_ref());
                let plan = |length| {
                    let start = generators.rollout.ok_or_else(no_rollouts)?;
                    let starts = episode_seeds.iter().map(start).collect();
                    Ok::<_, ProtocolError>(rollout::RolloutSpec { length, starts })
                };
                let episodes =
                    episode_seeds.iter().map(|seeds| (generators.episode)(seeds, options));
                SuiteData::Episodes(EpisodeSet {
                    rollouts: rollouts.map(plan).transpose()?,
                    worst_weight: options.own.get(enzyme::WORST_WEIGHT).and_then(Value::as_f64),
                    ..set_of(episodes.collect())
                })
            }
            (Source::Patients(patients), Some(names)) => {
                let folds = |name: &String| glucose::folds(name, &patients.trials[name]);
                SuiteData::Episodes(set_of(names.families.iter().flat_map(folds).collect()))
            }
            (Source::Patients(_), None) => return Err(ProtocolError::NoPatients(split)),
            _ => return Err(ProtocolError::NoSplit(name.clone(), split)),
        };
        Ok(Suite { protocol_id: self.protocol_id.clone(), data })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn bbo(episodes_per_family: Option<usize>, secret: Option<&str>) -> Protocol {
        let options = BenchmarkOptions { episodes_per_family, ..BenchmarkOptions::default() };
        let public = Protocol::built_in("bbo", &options).unwrap();
        match secret {
            Some(key) => public.with_secret(Secret::new(key)).unwrap(),
            None => public,
        }
    }

    #[test]
    fn whatever_changes_a_score_changes_the_digest() {
        let data = |text| Protocol::for_dataset(Dataset::parse(text, None).unwrap());
        let distinct = [
            bbo(None, None),
            bbo(Some(1), None),
            bbo(None, Some("a")),
            bbo(None, Some("b")),
            data("1,2\n3,4"),
            data("1,2\n3,5"),
        ];
        let digests: HashSet<_> = distinct.iter().map(|p| &p.protocol_id.protocol_digest).collect();
        assert_eq!(digests.len(), distinct.len());
        assert_eq!(bbo(Some(2), None).protocol_id, distinct[0].protocol_id);
        assert_eq!(data("x;y\r\n1.0;2\r\n3;4\r\n").protocol_id, distinct[4].protocol_id);
    }

    #[test]
    fn a_secret_changes_every_episode_and_repeats_it() {
        let episodes = |secret| match bbo(None, secret).suite(Split::Test, None).unwrap().data {
            SuiteData::Episodes(set) => set.episodes,
            SuiteData::InSample(_) => panic!("bbo has episodes"),
        };
        assert_eq!(episodes(Some("a")), episodes(Some("a")));
        for (public, private) in episodes(None).iter().zip(episodes(Some("a"))) {
            assert_ne!(public.x.values()[0], private.x.values()[0]);
        }
    }

    #[test]
    fn every_built_in_benchmark_has_its_suites_and_baselines() {
        for benchmark in BUILT_IN {
            let protocol =
                Protocol::built_in(benchmark.name, &BenchmarkOptions::default()).unwrap();
            assert_eq!(protocol.protocol_id.protocol_name, benchmark.name);
            assert!(protocol.baselines().len() > 50);
            assert!(protocol.suite(Split::Train, None).is_ok());
            let has_test = protocol.suite(Split::Test, None).is_ok();
            assert_eq!(has_test, protocol.dataset().is_none());
        }
    }
}
