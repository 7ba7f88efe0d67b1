//! Closed objects: a missing key and an unknown key are both problems.

use std::collections::HashMap;

use parlatory_common::excerpt;

use super::{Field, MAX_PROBLEMS};

/// How alike two keys must be, from 0 to 1, for one to be taken as a typo for the other.
const MIN_SIMILARITY: f64 = 0.6;
const KEYS_SHOWN: usize = 16;

/// The known members of an object.
pub(crate) struct Object<'a> {
    field: Field<'a>,
    members: HashMap<String, Field<'a>>,
}

impl<'a> Object<'a> {
    /// The member called `key`, which may be absent.
    pub(crate) fn get(&self, key: &str) -> Field<'a> {
        let absent = || Field::new(self.field.validator, self.field.place.key(key), None);
        self.members.get(key).cloned().unwrap_or_else(absent)
    }
}

impl<'a> Field<'a> {
    /// An object with exactly these keys.
    pub(crate) fn object(&self, keys: &[&str]) -> Object<'a> {
        self.object_with(keys, &[])
    }

    /// An object with every `required` key, and no other but the `optional` ones.
    pub(crate) fn object_with(&self, required: &[&str], optional: &[&str]) -> Object<'a> {
        self.closed(required, optional, "is not a known key")
    }

    /// An object with exactly the keys that are declared in `source`.
    pub(crate) fn object_declared(&self, keys: &[&str], source: &str) -> Object<'a> {
        self.closed(keys, &[], &format!("is not declared in {source}"))
    }

    fn closed(&self, required: &[&str], optional: &[&str], message: &str) -> Object<'a> {
        let mut object = Object { field: self.clone(), members: HashMap::new() };
        let mut unknown = Vec::new();
        let count = self.each_member(|key, member| {
            if required.contains(&key) || optional.contains(&key) {
                object.members.insert(key.to_owned(), member);
            } else if unknown.len() < MAX_PROBLEMS {
                unknown.push((excerpt(key), member));
            }
        });
        if count.is_none() {
            return object;
        }

        let known = || required.iter().chain(optional).copied();
        let mut absent: Vec<_> = known().filter(|&key| !object.members.contains_key(key)).collect();
        for (key, member) in unknown {
            // A misspelt key is one problem, not an unknown key and a missing one.
            if let Some(index) = nearest(&key, &absent) {
                let meant = absent.remove(index);
                member.reject(format!("{message}; rename it to {meant:?}"));
                object.members.insert(meant.to_owned(), member);
            } else {
                let keys = known().take(KEYS_SHOWN).collect::<Vec<_>>().join(", ");
                let more = known().nth(KEYS_SHOWN).map_or("", |_| ", ...");
                member.reject(format!("{message}; remove it (the keys are {keys}{more})"));
            }
        }
        for key in absent.into_iter().filter(|key| required.contains(key)) {
            object.get(key).reject("is missing; add it");
        }
        object
    }
}

fn nearest(key: &str, candidates: &[&str]) -> Option<usize> {
    let key = excerpt(key).to_lowercase();
    let similarity = |candidate: &&str| strsim::normalized_damerau_levenshtein(&key, candidate);
    candidates
        .iter()
        .map(similarity)
        .enumerate()
        .filter(|&(_, similarity)| similarity >= MIN_SIMILARITY)
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(index, _)| index)
}
