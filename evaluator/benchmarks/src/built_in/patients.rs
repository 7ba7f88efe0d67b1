//! The data of `glucose`, in the format of Kernaut's exporter: ours, or a user's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parlatory_evaluator_base::json::{self, Value};
use parlatory_evaluator_base::{FileError, InputError, file, limits, quote};
use serde::Serialize;

use super::glucose::{GIVEN_MINUTES, PASSIVE_TRIALS};
use super::resource;
use crate::Result;
use crate::manifest::{Manifest, Provenance};
use crate::{BenchmarkOptions, Split};

/// The option that names a file.
const DATA: &str = "data";

/// The limit for one patient, since each trial's episode holds every reading.
const MAX_TRIALS: usize = 20;
const MAX_READINGS: usize = 2_000;
/// Far above any real minute, dose or reading.
const LARGEST: f64 = 1e6;

/// The columns of `minute_inputs`. The third is not used.
const MINUTE: usize = 0;
const MEAL: usize = 1;
const BOLUS: usize = 3;

type TrialsByPatient = BTreeMap<String, Vec<Trial>>;

pub struct Patients {
    pub trials: TrialsByPatient,
    /// `None` for the built-in data.
    pub path: Option<PathBuf>,
}

/// What the file calls an episode.
#[derive(PartialEq, Serialize)]
pub struct Trial {
    pub minutes: Vec<f64>,
    /// In mg/dL.
    pub readings: Vec<f64>,
    pub meal: Dose,
    pub bolus: Dose,
}

#[derive(PartialEq, Serialize)]
pub struct Dose {
    pub total: f64,
    pub first_minute: Option<f64>,
}

impl Patients {
    /// Removes the data from `options`, and updates `manifest` to describe them.
    pub fn open(manifest: &mut Manifest, options: &mut BenchmarkOptions) -> Result<Self> {
        let ours = parse(resource!("glucose/patients.json"), manifest).expect("they are valid");
        let Some((path, text)) = take_file(options)? else {
            return Ok(Self { trials: ours, path: None });
        };
        let trials = parse(&text, manifest).map_err(|problem| FileError::new(&path, [problem]))?;
        if trials != ours {
            manifest.note = None;
            manifest.provenance = Provenance {
                licence: Some(format!("that of {}", path.display())),
                revision: Some("in the protocol's digest".to_owned()),
            };
        }
        manifest.splits.retain(|_, split| {
            split.families.retain(|name| trials.contains_key(name));
            !split.families.is_empty()
        });
        if !manifest.splits.contains_key(&Split::Train) {
            let message = "it has no child, and train is the children; export child#001 and on";
            return Err(FileError::with_message(&path, message).into());
        }
        let path = Some(path);
        Ok(Self { trials, path })
    }
}

/// The options file is either the exporter's data file, or names it.
fn take_file(options: &mut BenchmarkOptions) -> Result<Option<(PathBuf, String)>, FileError> {
    let source = options.file.clone().unwrap_or_default();
    if options.own.values().any(serde_json::Value::is_object) && !options.own.contains_key(DATA) {
        let patients = serde_json::Value::Object(std::mem::take(&mut options.own));
        return Ok(Some((source, patients.to_string())));
    }
    let Some(name) = options.own.remove(DATA) else {
        return Ok(None);
    };
    let message = r#"data: must be a path, as in {"data": "glucose.json"}"#;
    let name = name.as_str().ok_or_else(|| FileError::with_message(&source, message))?;
    let path = source.parent().unwrap_or(Path::new("")).join(name);
    file::read_text(&path, limits::DATA_BYTES).map(|text| Some((path, text)))
}

fn parse(text: &str, manifest: &Manifest) -> Result<TrialsByPatient, InputError> {
    let all = json::parse(text)?;
    let is_known = |name: &str| {
        let mut known = manifest.splits.values().flat_map(|split| &split.families);
        known.any(|known| known == name)
    };
    let patient = |name: &str| {
        if !is_known(name) {
            return Err(InputError::new(format!(
                "{} is no patient; they are child, adolescent or adult, then #001 to #010",
                quote(name)
            )));
        }
        let trials = all.required(name, |patient| patient.required("training", read_trials))?;
        Ok((name.to_owned(), trials))
    };
    all.object()?.keys().map(patient).collect()
}

fn read_trials(list: &Value) -> Result<Vec<Trial>, InputError> {
    let trials = list.each(read_trial)?;
    let readings: usize = trials.iter().map(|trial| trial.readings.len()).sum();
    let message = match trials.len() {
        PASSIVE_TRIALS..=MAX_TRIALS if readings <= MAX_READINGS => return Ok(trials),
        PASSIVE_TRIALS..=MAX_TRIALS => {
            format!("must have at most {MAX_READINGS} readings in all, not {readings}")
        }
        count => format!("must have {PASSIVE_TRIALS} to {MAX_TRIALS} episodes, not {count}"),
    };
    Err(InputError::new(message))
}

fn read_trial(trial: &Value) -> Result<Trial, InputError> {
    let minutes = trial.required("times_min", numbers)?;
    let readings = trial.required("cgm_mg_dl", numbers)?;
    let inputs = trial.required("minute_inputs", |rows| rows.each(read_inputs))?;
    if readings.len() != minutes.len() {
        let (found, wanted) = (readings.len(), minutes.len());
        let message = format!("has length {found}, but times_min has length {wanted}");
        return Err(InputError::new(message).at("cgm_mg_dl"));
    }
    if minutes.iter().all(|&minute| minute <= GIVEN_MINUTES) {
        let message = format!("has nothing after minute {GIVEN_MINUTES} to predict");
        return Err(InputError::new(message).at("times_min"));
    }
    let dose = |column: usize| {
        let given = || inputs.iter().filter(|row| row[column] > 0.0);
        Dose {
            total: given().fold(0.0, |total, row| total + row[column]),
            first_minute: given().map(|row| row[MINUTE]).reduce(f64::min),
        }
    };
    Ok(Trial { minutes, readings, meal: dose(MEAL), bolus: dose(BOLUS) })
}

fn read_inputs(row: &Value) -> Result<Vec<f64>, InputError> {
    match row.list()?.len() {
        0..=BOLUS => Err(InputError::new(
            "must have the minute, the meal and the bolus in columns 0, 1 and 3",
        )),
        _ => numbers(row),
    }
}

fn numbers(list: &Value) -> Result<Vec<f64>, InputError> {
    list.each(|value| match value.float()? {
        number if number.abs() <= LARGEST => Ok(number),
        _ => Err(value.mismatch("at most a million in size")),
    })
}
