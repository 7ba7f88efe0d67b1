//! Stores an entry as its differences from the same kind of entry in an earlier run. The runs of a
//! batch repeat nearly all of their headers and verdicts. docs/chain-format.md has the format.

use std::fmt::Write;

use rusqlite::{Connection, OptionalExtension, Result};

const MARK: char = '=';
/// A shorter match would take more room as a reference than as text.
const MIN_MATCH: usize = 8;
/// A store that is being merged is untrusted, so an expansion is bounded.
const MAX_BYTES: usize = 1 << 20;

/// What to store for `text`, which is to be at `position` of its chain.
pub fn shrink(database: &Connection, position: i64, text: &str) -> Result<Option<String>> {
    if text.len() > MAX_BYTES || text.contains('\n') {
        return Ok(None);
    }
    let last = if text.starts_with(r#"{"verdict""#) { i64::MAX } else { position.min(1) };
    let query = "SELECT run, position, entry FROM entries WHERE position <= ? AND run =
                 (SELECT number FROM runs WHERE writer IS NULL ORDER BY number DESC LIMIT 1)
                 ORDER BY position DESC LIMIT 1";
    let newest = database.prepare_cached(query)?.query_one([last], |row| row.try_into()).optional();
    let Some((run, position, entry)): Option<(i64, i64, String)> = newest? else {
        return Ok(None);
    };
    let place = base_of(&entry).unwrap_or((run, position));
    let delta = base(database, place)?.map(|base| encode(place, &base, text));
    // An entry that is stored whole becomes the base of later ones.
    Ok(delta.filter(|delta| delta.len() < text.len() * 4 / 5))
}

/// The entry as it was hashed. One that cannot be expanded stays as it is, and so fails its link.
pub fn expand(database: &Connection, stored: String) -> Result<String> {
    let Some(place) = base_of(&stored) else {
        return Ok(stored);
    };
    Ok(base(database, place)?.and_then(|base| decode(&base, &stored)).unwrap_or(stored))
}

fn base(database: &Connection, place: (i64, i64)) -> Result<Option<String>> {
    let query = "SELECT entry FROM entries WHERE run = ? AND position = ?";
    let entry = database.prepare_cached(query)?.query_one(place, |row| row.get(0)).optional()?;
    Ok(entry.filter(|it: &String| !it.starts_with(MARK) && it.len() <= MAX_BYTES))
}

fn base_of(stored: &str) -> Option<(i64, i64)> {
    let (run, position) = stored.strip_prefix(MARK)?.split('\n').next()?.split_once(' ')?;
    run.parse().ok().zip(position.parse().ok())
}

fn encode((run, position): (i64, i64), base: &str, text: &str) -> String {
    let mut delta = format!("{MARK}{run} {position}");
    let (mut copied, mut is_literal) = (0..0, false);
    let flush = |delta: &mut String, copied: &mut std::ops::Range<usize>| {
        if copied.start < copied.end {
            _ = write!(delta, "\n{} {}", copied.start, copied.len());
        }
        copied.start = copied.end;
    };
    for token in text.split_inclusive([',', ':']) {
        let rest = &base[copied.end..];
        if !is_literal && rest.starts_with(token) {
            copied.end += token.len();
            continue;
        }
        flush(&mut delta, &mut copied);
        let find = || rest.find(token).map(|at| copied.end + at).or_else(|| base.find(token));
        match (token.len() >= MIN_MATCH).then(find).flatten() {
            Some(start) => (copied, is_literal) = (start..start + token.len(), false),
            None => {
                delta.extend([if is_literal { "" } else { "\n+" }, token]);
                is_literal = true;
            }
        }
    }
    flush(&mut delta, &mut copied);
    delta
}

fn decode(base: &str, delta: &str) -> Option<String> {
    let mut text = String::new();
    for line in delta.split('\n').skip(1) {
        text += line.strip_prefix('+').or_else(|| {
            let (start, length) = line.split_once(' ')?;
            base.get(start.parse().ok()?..)?.get(..length.parse().ok()?)
        })?;
        if text.len() > MAX_BYTES {
            return None;
        }
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_from_any_base() {
        let texts = [
            "",
            r#"{"call":{"index":0,"duration_seconds":0.25,"status":"answered","reply":null}}"#,
            r#"{"call":{"index":12,"duration_seconds":3e-5,"status":"fault","reply":"é,+1 2"}}"#,
            r#"{"status":"answered","duration_seconds":,,::"duration_seconds":"#,
        ];
        for base in texts {
            for text in texts {
                let delta = encode((7, 1), base, text);
                assert_eq!(base_of(&delta), Some((7, 1)));
                assert_eq!(decode(base, &delta).as_deref(), Some(text));
            }
        }
        assert_eq!(encode((7, 1), texts[1], texts[1]), format!("=7 1\n0 {}", texts[1].len()));
    }

    #[test]
    fn a_forged_delta_is_refused() {
        let endless = format!("=1 0{}", "\n0 4".repeat(MAX_BYTES));
        for delta in ["=1 0\n2 9", "=1 0\n0 1", "=1 0\nx", &endless] {
            assert_eq!(decode("éab", delta), None);
        }
    }
}
