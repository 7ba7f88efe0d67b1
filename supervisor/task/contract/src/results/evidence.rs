//! The rules of `evaluation_evidence.json`, an evaluator's account of each episode.

use std::collections::HashSet;

use crate::json::Field;

const MAX_EPISODES: usize = 10_000;
const MAX_ROWS: usize = 100_000;
const MAX_KEY_CHARS: usize = 512;
/// Counted from the root, which is 0.
const MAX_DEPTH: usize = 12;
const SOLUTION_DEPTH: usize = 3;
const NAME: &str = "1 to 80 letters, digits and _.- that do not start with a dot";

pub(super) fn check(root: &Field) {
    let root = root.object(&["schema_version", "episodes"]);
    check_version(&root.get("schema_version"));

    let episodes = root.get("episodes");
    let mut seeds = HashSet::new();
    let mut rows = 0;
    let count = episodes.each_item(|episode| rows += check_episode(&episode, &mut seeds));
    if let Some(count) = count.filter(|count| !(1..=MAX_EPISODES).contains(count)) {
        episodes.reject(format!("has {count} episodes; write 1 to {MAX_EPISODES}"));
    }
    if rows > MAX_ROWS {
        episodes.reject(format!(
            "has {rows} rows of candidate_timeseries in all; write at most {MAX_ROWS}"
        ));
    }
}

pub(super) fn check_version(field: &Field) {
    field.require(field.json().filter(|&json| json == "1"), "the integer 1");
}

/// Returns the number of its time series' rows.
fn check_episode(episode: &Field, seeds: &mut HashSet<i64>) -> usize {
    let episode = episode.object_with(
        &["seed", "score", "correct", "duration_seconds"],
        &["solution", "candidate_diagnostics", "candidate_timeseries"],
    );
    let field = episode.get("seed");
    let seed = field.parse();
    if let Some(seed) = field.require(seed, "a signed 64-bit integer")
        && !seeds.insert(seed)
    {
        field.reject(format!("repeats the seed {seed}; write one episode a seed"));
    }
    episode.get("score").number();
    episode.get("correct").boolean();
    let duration = episode.get("duration_seconds");
    if let Some(seconds) = duration.number() {
        duration.require(seconds.as_f64().filter(|&s| s >= 0.0), "at least 0");
    }

    check_free_form(&episode.get("solution"), SOLUTION_DEPTH);
    episode.get("candidate_diagnostics").each_member(|name, value| {
        if !is_name(name) {
            value.reject(format!("is not a valid name; use {NAME}"));
        }
        value.number();
    });
    let rows = episode.get("candidate_timeseries").each_item(|row| {
        let row = row.object(&["series_name", "step", "value"]);
        row.get("series_name").string(NAME, is_name);
        row.get("step").at_least(0);
        row.get("value").number();
    });
    rows.unwrap_or_default()
}

fn check_free_form(field: &Field, depth: usize) {
    let Some(json) = field.json() else { return };
    match json.as_bytes() {
        _ if depth > MAX_DEPTH => {
            field.reject(format!("is nested more than {MAX_DEPTH} deep; flatten it"));
        }
        [b'[', ..] => {
            field.each_item(|item| check_free_form(&item, depth + 1));
        }
        [b'{', ..] => {
            field.each_member(|key, value| {
                if key.chars().count() > MAX_KEY_CHARS {
                    value
                        .reject(format!("is a key of over {MAX_KEY_CHARS} characters; shorten it"));
                }
                check_free_form(&value, depth + 1);
            });
        }
        // An integer is finite at any size.
        [b'-' | b'0'..=b'9', ..] if json.contains(['.', 'e', 'E']) => {
            field.number();
        }
        _ => {}
    }
}

fn is_name(name: &str) -> bool {
    (1..=80).contains(&name.len())
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}
