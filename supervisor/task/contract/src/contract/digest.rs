//! A digest of a contract's values, which its layout and the order of its keys do not change.

use std::collections::BTreeMap;
use std::path::Path;

use parlatory_record::Plane;
use serde::Deserialize;
use serde_json::value::RawValue;

/// The keys that only the final plane depends on.
const FINAL_PART: [&[&str]; 7] = [
    &["compute", "final"],
    &["metrics", "final"],
    &["data", "final_roles"],
    &["protocol", "final_seeds"],
    &["protocol", "final_reset_sequence"],
    &["protocol", "final_smoke_reset_sequence"],
    &["feedback", "final_sealed"],
];
/// No valid contract is nested this deep.
const MAX_DEPTH: usize = 8;

/// Search's digest leaves out the final plane's part, with its evaluator and its resources.
pub(super) fn of_plane(json: &str, plane: Plane) -> String {
    parlatory_record::label(hash(json, &[], plane))
}

/// Numbers are taken as they are written, since a seed may be too large for any type.
fn hash(json: &str, keys: &[&str], plane: Plane) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    let nests = keys.len() < MAX_DEPTH;
    let is_search = plane == Plane::Search;
    if nests && let Ok(object) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        hasher.update(b"{");
        for (key, value) in &object {
            let keys = [keys, &[key]].concat();
            if !(is_search && FINAL_PART.contains(&&keys[..])) {
                hasher.update(blake3::hash(key.as_bytes()).as_bytes());
                hasher.update(hash(value.get(), &keys, plane).as_bytes());
            }
        }
    } else if nests && let Ok(array) = serde_json::from_str::<Vec<&RawValue>>(json) {
        let is_artifacts = keys == ["provenance", "artifacts"];
        let keys = [keys, &[""]].concat();
        let mut items: Vec<[u8; 32]> = array
            .iter()
            .filter(|item| !(is_search && is_artifacts && is_final_artifact(item)))
            .map(|item| hash(item.get(), &keys, plane).into())
            .collect();
        if is_artifacts {
            items.sort();
        }
        hasher.update(b"[").update(items.as_flattened());
    } else if let Ok(text) = serde_json::from_str::<String>(json) {
        hasher.update(b"\"").update(text.as_bytes());
    } else {
        hasher.update(json.as_bytes());
    }
    hasher.finalize()
}

fn is_final_artifact(item: &RawValue) -> bool {
    #[derive(Deserialize)]
    struct Artifact {
        path: String,
    }
    let places = [Plane::Final.resources(), Plane::Final.evaluator()];
    serde_json::from_str(item.get())
        .is_ok_and(|Artifact { path }| places.iter().any(|it| Path::new(&path).starts_with(it)))
}
