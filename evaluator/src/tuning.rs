//! Kernaut's parameter space, and the trials that it makes of a bundle's parameters.

use parlatory_evaluator_base::InputError;
use parlatory_evaluator_base::json::{self, Value};

/// One for each path, so they bound the number of paths.
const PRIMES: [usize; 12] = [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37];
/// Keeps the elements of a list from all taking the same value.
const SHIFT: f64 = 0.618_033_988_749_894_9;

#[derive(Clone, Debug)]
pub struct ParameterSpace {
    pub source: Value,
    /// Sorted by dotted path.
    axes: Vec<(String, Axis)>,
}

#[derive(Clone, Debug)]
enum Axis {
    Choice(Vec<Value>),
    Range { lower: f64, upper: f64, is_log: bool, is_whole: bool },
}

impl ParameterSpace {
    pub fn parse(text: &str) -> Result<Self, InputError> {
        let source = json::parse(text)?;
        let mut paths: Vec<_> = source.keys().collect();
        if !(1..=PRIMES.len()).contains(&paths.len()) {
            return Err(InputError::new(format!(
                "must be an object with 1 to {} parameters, like \
                 {{\"gain\": {{\"type\": \"float\", \"scale\": \"log\", \"lower\": 0.1, \"upper\": 10}}}}",
                PRIMES.len()
            )));
        }
        paths.sort();
        let axis = |path: &str| match path.split('.').count() {
            ..=32 => Ok((path.to_owned(), source.required(path, Axis::read)?)),
            _ => Err(InputError::new("a path has more than 32 parts")),
        };
        let axes = paths.into_iter().map(axis).collect::<Result<_, _>>()?;
        Ok(Self { source, axes })
    }

    pub fn path_count(&self) -> usize {
        self.axes.len()
    }

    /// The initial values and then the points of a Halton sequence, with no repeats.
    pub fn trials(&self, initial: &Value, budget: usize) -> Result<Vec<Value>, InputError> {
        let mut trials = vec![initial.clone()];
        for index in 1..budget {
            let mut trial = initial.clone();
            for ((path, axis), prime) in self.axes.iter().zip(PRIMES) {
                let place = value_at(&mut trial, path).map_err(|problem| problem.at(path))?;
                axis.set(place, halton(index, prime));
            }
            if !trials.contains(&trial) {
                trials.push(trial);
            }
        }
        Ok(trials)
    }
}

impl Axis {
    fn read(value: &Value) -> Result<Self, InputError> {
        const KEYS: [&str; 5] = ["type", "scale", "lower", "upper", "choices"];
        if let Some(key) = value.object()?.keys().find(|key| !KEYS.contains(key)) {
            return Err(
                InputError::new(format!("is unknown; the keys are {}", KEYS.join(", "))).at(key)
            );
        }
        let one_of = |key, words: &'static [&'static str]| {
            let word = value.optional(key, |word| match word.text() {
                Ok(text) if words.contains(&text) => Ok(text),
                _ => Err(word.mismatch(&words.join(" or "))),
            });
            word.map(|word| word.unwrap_or(words[0]))
        };
        let kind = one_of("type", &["float", "int", "categorical"])?;
        if kind == "categorical" {
            return value.required("choices", |choices| match choices.list()? {
                [] => Err(InputError::new("is empty; list the values")),
                choices => Ok(Self::Choice(choices.to_vec())),
            });
        }
        let is_log = one_of("scale", &["linear", "log"])? == "log";
        let lower = value.required("lower", Value::float)?;
        let upper = value.required("upper", Value::float)?;
        if lower > upper || !(upper - lower).is_finite() {
            return Err(InputError::new("must not be above upper").at("lower"));
        }
        if is_log && lower <= 0.0 {
            return Err(InputError::new("must be above 0 on a log scale").at("lower"));
        }
        Ok(Self::Range { lower, upper, is_log, is_whole: kind == "int" })
    }

    fn set(&self, place: &mut Value, unit: f64) {
        match (place, self) {
            (Value::Array(items), Self::Range { .. }) => {
                for (item, index) in items.iter_mut().zip(1..) {
                    *item = self.at((unit + f64::from(index) * SHIFT).fract());
                }
            }
            (place, _) => *place = self.at(unit),
        }
    }

    fn at(&self, unit: f64) -> Value {
        match *self {
            Self::Choice(ref choices) => choices[(unit * choices.len() as f64) as usize].clone(),
            Self::Range { lower, upper, is_log, is_whole } => {
                let value = if is_log {
                    (lower.ln() + unit * (upper.ln() - lower.ln())).exp()
                } else {
                    lower + unit * (upper - lower)
                };
                if is_whole {
                    Value::Int((value.round_ties_even() as i128).to_string().into())
                } else {
                    Value::Float(value)
                }
            }
        }
    }
}

/// The value at a dotted path. A key that is missing is added.
fn value_at<'a>(mut value: &'a mut Value, path: &str) -> Result<&'a mut Value, InputError> {
    for part in path.split('.') {
        value = match value {
            Value::Object(members) => {
                if !members.iter().any(|(key, _)| **key == *part) {
                    let added = (part.into(), Value::empty_object());
                    *members = [&members[..], &[added]].concat().into();
                }
                let member = members.iter_mut().find(|(key, _)| **key == *part);
                &mut member.expect("it is there now").1
            }
            Value::Array(items) => part
                .parse()
                .ok()
                .and_then(|index: usize| items.get_mut(index))
                .ok_or_else(|| InputError::new(format!("the list has no element {part}")))?,
            _ => {
                return Err(InputError::new(format!("what comes before {part} is no object")));
            }
        };
    }
    Ok(value)
}

/// The digits of `index` in `base`, mirrored about the point.
fn halton(mut index: usize, base: usize) -> f64 {
    let (mut value, mut share) = (0.0, 1.0);
    while index > 0 {
        share /= base as f64;
        value += share * (index % base) as f64;
        index /= base;
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trials(space: &str, initial: &str, budget: usize) -> Result<Vec<String>, String> {
        let initial = json::parse(initial).unwrap();
        let trials = ParameterSpace::parse(space).and_then(|space| space.trials(&initial, budget));
        Ok(trials.map_err(|p| p.to_string())?.iter().map(Value::canonical).collect::<Vec<_>>())
    }

    #[test]
    fn the_initial_values_come_first_and_sorted_paths_take_the_primes() {
        let space = r#"{"z.k": {"type": "int", "lower": 0, "upper": 9},
                        "a": {"lower": 0, "upper": 8}}"#;
        assert_eq!(
            trials(space, r#"{"a": 1}"#, 4).unwrap(),
            [
                r#"{"a":1}"#,
                r#"{"a":4.0,"z":{"k":3}}"#,
                r#"{"a":2.0,"z":{"k":6}}"#,
                r#"{"a":6.0,"z":{"k":1}}"#
            ]
        );
    }

    #[test]
    fn the_elements_of_a_list_are_shifted_and_choices_are_not_repeated() {
        let list = trials(r#"{"a": {"lower": 0, "upper": 1}}"#, r#"{"a": [0, 0]}"#, 2).unwrap();
        assert_eq!(list[1], r#"{"a":[0.1180339887498949,0.7360679774997898]}"#);
        let choices = r#"{"a": {"type": "categorical", "choices": ["x", "y"]}}"#;
        assert_eq!(trials(choices, r#"{"a": "x"}"#, 16).unwrap().len(), 2);
    }

    #[test]
    fn a_bad_space_names_its_key() {
        for (space, expected) in [
            ("{}", "must be an object with 1 to 12"),
            (r#"{"a": {"lower": 1}}"#, "a.upper: is missing"),
            (r#"{"a": {"min": 1}}"#, "a.min: is unknown"),
            (r#"{"a": {"scale": "log", "lower": 0, "upper": 1}}"#, "a.lower: must be above 0"),
            (r#"{"a.b": {"lower": 0, "upper": 1}}"#, "a.b: what comes before b is no object"),
        ] {
            let problem = trials(space, r#"{"a": 1}"#, 2).unwrap_err();
            assert!(problem.starts_with(expected), "{problem}");
        }
    }
}
