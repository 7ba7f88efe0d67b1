//! Reads a Kattis problem package, in the legacy format or a later one.

use std::fs;
use std::path::{Path, PathBuf};

use parlatory_common::{Error, Result, unreadable};
use parlatory_store::HashCache;
use serde::Serialize;
use serde_json::json;
use yaml_rust2::{Yaml, YamlLoader};

use crate::problem::{Compare, Problem, Protocol, Shape};
use crate::program_files::ProgramFiles;

/// Where the evaluator's jail has the package.
pub const MOUNT: &str = "/package";
const MAX_DEPTH: usize = 16;

/// How a package without a time limit gets one.
pub struct Derivation {
    pub accepted: Vec<PathBuf>,
    pub multiplier: f64,
    /// The limit is a multiple of this.
    pub resolution: f64,
}

/// As `grade_programs.py` reads it.
#[derive(Serialize)]
struct Group {
    name: String,
    items: Vec<Item>,
    aggregate: String,
    accept_score: f64,
    reject_score: f64,
    /// Whether it ends at its first failure.
    stops: bool,
    requires: Vec<String>,
    #[serde(skip)]
    max_points: Option<f64>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Item {
    Group(Group),
    Case { name: String, input: String, answer: Option<String>, flags: Vec<String> },
}

struct Reader<'a> {
    top: &'a Path,
    hashes: &'a HashCache,
    digest: blake3::Hasher,
    cases: usize,
    is_scored: bool,
    is_interactive: bool,
    /// Whether scores are set by `max_score`, and not by `accept_score` and a grader's flags.
    has_max_scores: bool,
    flags: Vec<String>,
}

pub fn read(given: &Path, hashes: &HashCache) -> Result<(Problem, Derivation)> {
    let top = &given.canonicalize().map_err(|error| unreadable(given, error))?;
    Error::unless_utf8(top)?;
    let Some(settings) = yaml(&top.join("problem.yaml"))? else {
        let message = "has no problem.yaml; name a problem package or a JSON-lines file";
        return Err(Error::invalid(given, message));
    };
    let kinds = [words(&settings["type"]), words(&settings["validation"])].concat();
    let is = |kind: &str| kinds.iter().any(|it| it == kind);
    if let Some(kind) = ["multi-pass", "submit-answer"].into_iter().find(|it| is(it)) {
        return Err(Error::invalid(given, format!("is a {kind} problem, which is not supported")));
    }
    if let Some(folder) = ["include", "graders"].into_iter().find(|it| top.join(it).is_dir()) {
        let message = "would change the verdicts, and is not supported";
        return Err(Error::invalid(&given.join(folder), message));
    }
    let version = settings["problem_format_version"].as_str().unwrap_or("legacy");
    let is_legacy = version.starts_with("legacy");
    let mut reader = Reader {
        top,
        hashes,
        digest: blake3::Hasher::new(),
        cases: 0,
        is_scored: is("scoring"),
        is_interactive: is("interactive"),
        has_max_scores: !is_legacy && !has_legacy_groups(top),
        flags: words(&settings["validator_flags"]),
    };
    let data = reader.group("", &[])?;
    if reader.cases == 0 {
        return Err(Error::invalid(&given.join("data"), "has no test case; each is a .in file"));
    }
    let digest = reader.digest.finalize().to_string();
    let tests = json!({
        "is_scored": reader.is_scored, "max_points": data.max_points, "digest": digest, "data": data
    });

    let validator = validator(top, is("custom") || is("interactive"), is_legacy)?;
    let validator = validator.map(|files| (Protocol::Kattis, files));
    let (checker, interactor) =
        if is("interactive") { (None, validator) } else { (validator, None) };
    let limits = &settings["limits"];
    let written =
        fs::read_to_string(top.join(".timelimit")).ok().and_then(|it| it.trim().parse().ok());
    let problem = Problem {
        time_limit: number(&limits["time_limit"]).or(written),
        memory_mib: number(&limits["memory"]).unwrap_or(2048.0) as u32,
        output_bytes: Some((number(&limits["output"]).unwrap_or(8.0) * 1048576.0) as u64),
        checker,
        interactor,
        directory: Some(top.clone()),
        ..Problem::new(Shape::Package, tests.to_string(), reader.cases, Compare::Kattis, 0.0)
    };
    let multiplier = number(&limits["time_multiplier"])
        .or(number(&limits["time_multipliers"]["ac_to_time_limit"]))
        .unwrap_or(if is_legacy { 5.0 } else { 2.0 });
    let resolution = number(&limits["time_resolution"]).unwrap_or(1.0);
    let accepted = entries(&top.join("submissions/accepted"));
    Ok((problem, Derivation { accepted, multiplier, resolution }))
}

fn has_legacy_groups(top: &Path) -> bool {
    let keys = ["accept_score", "grader_flags", "range"];
    let files = walkdir::WalkDir::new(top.join("data")).into_iter().flatten();
    let files = files.filter(|it| it.file_name() == "testdata.yaml");
    files
        .flat_map(|it| yaml(it.path()))
        .flatten()
        .any(|it| keys.iter().any(|key| !it[*key].is_badvalue()))
}

fn validator(top: &Path, is_required: bool, is_legacy: bool) -> Result<Option<ProgramFiles>> {
    let places = ["output_validator", "output_validators"].map(|it| top.join(it));
    match places.into_iter().find(|it| !entries(it).is_empty()) {
        None if is_required => Err(Error::invalid(top, "needs an output validator, and has none")),
        Some(place) if is_required || !is_legacy => match &entries(&place)[..] {
            [only] => ProgramFiles::read(only).map(Some),
            several if several.iter().all(|it| it.is_dir()) => {
                Err(Error::invalid(&place, "holds several validators, and only one is supported"))
            }
            _ => ProgramFiles::read(&place).map(Some),
        },
        _ => Ok(None),
    }
}

impl Reader<'_> {
    /// `name` is its path beneath `data`. It inherits from the settings of the groups `above` it.
    fn group(&mut self, name: &str, above: &[Yaml]) -> Result<Group> {
        let directory = self.top.join("data").join(name);
        if above.len() > MAX_DEPTH {
            return Err(Error::invalid(&directory, "is nested too deeply; is it a loop of links?"));
        }
        let own =
            yaml(&directory.join("test_group.yaml"))?.or(yaml(&directory.join("testdata.yaml"))?);
        let own = own.unwrap_or(Yaml::Null);
        let chain = [above, std::slice::from_ref(&own)].concat();
        let inherited = |key: &str| {
            chain
                .iter()
                .rev()
                .map(|it| &it[key])
                .find(|it| !it.is_badvalue())
                .unwrap_or(&Yaml::Null)
        };
        let grader_flags = words(inherited("grader_flags"));
        let flags_in = |it: &Yaml| {
            [words(&it["output_validator_args"]), words(&it["output_validator_flags"])].concat()
        };
        let flags = chain.iter().rev().map(flags_in).find(|it| !it.is_empty()).unwrap_or_default();

        let mut items = Vec::new();
        for path in entries(&directory) {
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            let inner = if name.is_empty() { file.to_string() } else { format!("{name}/{file}") };
            let is_ignored =
                file == "sample" && grader_flags.iter().any(|it| it == "ignore_sample");
            if name.is_empty() && (is_ignored || !["sample", "secret"].contains(&&*file)) {
                continue;
            }
            if path.is_dir() && file.ends_with(".files") {
                return Err(Error::invalid(
                    &path,
                    "holds files for a case, which is not supported",
                ));
            } else if path.is_dir() {
                let group = self.group(&inner, &chain)?;
                items.extend((!group.items.is_empty()).then_some(Item::Group(group)));
            } else if let Some(stem) = inner.strip_suffix(".in") {
                let own = yaml(&path.with_extension("yaml"))?.map(|it| flags_in(&it));
                let own = own.filter(|it| !it.is_empty()).unwrap_or_else(|| flags.clone());
                let answer = path.with_extension("ans");
                let answer = (answer.exists() || !self.is_interactive).then(|| self.file(&answer));
                items.push(Item::Case {
                    name: stem.into(),
                    input: self.file(&path)?,
                    answer: answer.transpose()?,
                    flags: [self.flags.clone(), own].concat(),
                });
                self.cases += 1;
            }
        }

        let aggregate =
            grader_flags.iter().rfind(|it| ["sum", "avg", "min", "max"].contains(&it.as_str()));
        let mut group = Group {
            name: name.into(),
            items,
            aggregate: aggregate.map_or("sum", String::as_str).into(),
            accept_score: number(inherited("accept_score")).unwrap_or(1.0),
            reject_score: number(inherited("reject_score")).unwrap_or(0.0),
            stops: self.is_scored && inherited("on_reject").as_str() != Some("continue"),
            requires: words(&own["require_pass"]),
            max_points: words(&own["range"]).get(1).and_then(|it| it.parse().ok()),
        };
        if self.has_max_scores {
            group.score_by_maximum(&own);
        }
        group.max_points = group.max_points.filter(|it| it.is_finite()).or_else(|| group.best());
        Ok(group)
    }

    /// Where the evaluator finds a file, whose content goes into the digest.
    fn file(&mut self, path: &Path) -> Result<String> {
        let real = path.canonicalize().map_err(|error| unreadable(path, error))?;
        let inside = real.strip_prefix(self.top);
        let inside =
            inside.map_err(|_| Error::invalid(path, "is a link out of the package; copy it in"))?;
        self.digest
            .update(self.hashes.hash_file(&real).map_err(|it| unreadable(path, it))?.as_bytes());
        Ok(Path::new(MOUNT).join(inside).to_string_lossy().into())
    }
}

impl Group {
    fn score_by_maximum(&mut self, settings: &Yaml) {
        let (most, how) = match &*self.name {
            "" => (None, "sum"),
            "secret" => (Some(100.0), "sum"),
            name if name.starts_with("sample") => (Some(0.0), "sum"),
            _ => (None, "pass-fail"),
        };
        let given = |new: &str, old: &str| {
            [&settings[new], &settings["scoring"][old]].into_iter().find(|it| !it.is_badvalue())
        };
        let how = given("score_aggregation", "aggregation").and_then(Yaml::as_str).unwrap_or(how);
        self.max_points = given("max_score", "score").map_or(most, number);
        self.aggregate = if how == "sum" { "sum" } else { "min" }.into();
        self.stops &= how != "sum";
        let shares = if how == "sum" { self.items.len() as f64 } else { 1.0 };
        self.accept_score = self.max_points.map_or(1.0, |most| most / shares);
    }

    /// What it scores if every case gets its `accept_score`.
    fn best(&self) -> Option<f64> {
        let best = |item: &Item| match item {
            Item::Group(group) => group.max_points,
            Item::Case { .. } => Some(self.accept_score),
        };
        let scores = self.items.iter().map(best).collect::<Option<Vec<_>>>()?.into_iter();
        match &*self.aggregate {
            "min" => scores.reduce(f64::min),
            "max" => scores.reduce(f64::max),
            "avg" => Some(scores.sum::<f64>() / self.items.len() as f64),
            _ => Some(scores.sum()),
        }
    }
}

/// In the order of their names, without hidden ones.
fn entries(directory: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(directory).into_iter().flatten().flatten();
    let shown = all.filter(|it| !it.file_name().to_string_lossy().starts_with('.'));
    let mut paths: Vec<_> = shown.map(|it| it.path()).collect();
    paths.sort();
    paths
}

fn yaml(path: &Path) -> Result<Option<Yaml>> {
    if !path.exists() {
        return Ok(None);
    }
    let text = fs::read_to_string(path).map_err(|error| unreadable(path, error))?;
    let documents = YamlLoader::load_from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| Error::invalid(path, format!("is not YAML: {error}")))?;
    Ok(Some(documents.into_iter().next().unwrap_or(Yaml::Null)))
}

fn words(value: &Yaml) -> Vec<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => text.split_whitespace().map(Into::into).collect(),
        Yaml::Integer(number) => vec![number.to_string()],
        Yaml::Array(items) => items.iter().map(|it| words(it).join(" ")).collect(),
        _ => Vec::new(),
    }
}

fn number(value: &Yaml) -> Option<f64> {
    words(value).first()?.parse().ok()
}
