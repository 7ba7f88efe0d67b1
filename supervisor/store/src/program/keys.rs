//! Finds keys and passwords in the text of a file, which would otherwise go into packs and reports.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use parlatory_common::Problem;
use parlatory_common::safe_dir::OpenFile;
use parlatory_record::policy;
use regex::bytes::{Captures, Regex, RegexBuilder};
use serde::Deserialize;

use super::{is_source_file, may_be_secret};

/// A larger file of a program's is data, and is not searched.
const MAX_BYTES: u64 = 1 << 20;
const SETTINGS: [&str; 6] = ["cfg", "conf", "ini", "toml", "yaml", "yml"];
/// Nothing in a directory of this name is searched.
const FIXTURES: &str = "fixtures";

#[derive(Deserialize)]
struct Table {
    formats: Vec<String>,
    likely: Vec<String>,
    placeholder: String,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(policy::KEYS).expect("the embedded table is valid"));
static FORMATS: LazyLock<Regex> = LazyLock::new(|| any_of(&TABLE.formats));
static LIKELY: LazyLock<Regex> = LazyLock::new(|| any_of(&TABLE.likely));
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| any_of([&TABLE.placeholder]));
/// An escape or a terminal's colour, whose last letter would hide the start of a key.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    any_of([
        r"\\([bfnrt]|[0-7]{1,3}|x[[:xdigit:]]{2}|u[[:xdigit:]]{4})",
        r"\[[0-9;]*m",
        "%[0-9A-F]{2}",
    ])
});
static WORD: LazyLock<Regex> = LazyLock::new(|| any_of([r"^[\w-]*"]));
/// Up to the end of a private key, or of the JSON string that it is in.
static BLOCK: LazyLock<Regex> = LazyLock::new(|| any_of([r#"^([^"\\]|\\.)*?(-----END|")"#]));
static BASE64: LazyLock<Regex> = LazyLock::new(|| any_of(["[A-Za-z0-9+/]{20,}=*"]));

/// Each pattern is compiled when it is first needed.
type Patterns = &'static [&'static LazyLock<Regex>];
static KNOWN: Patterns = &[&FORMATS];
static ALL: Patterns = &[&FORMATS, &LIKELY];

fn any_of(patterns: impl IntoIterator<Item = impl Display>) -> Regex {
    let parts: Vec<_> = patterns.into_iter().map(|it| format!("(?:{it})")).collect();
    RegexBuilder::new(&parts.join("|")).unicode(false).build().expect("the patterns are valid")
}

/// The line of a key. A file's `name` may say what its first line is.
fn find(patterns: Patterns, name: &str, bytes: &[u8]) -> Option<usize> {
    let text = format!("{name}\n{}", encoding_rs::UTF_8.decode(bytes).0);
    let mut matches = patterns.iter().flat_map(|it| it.find_iter(text.as_bytes()));
    let key = matches.find(|it| !PLACEHOLDER.is_match(it.as_bytes()))?;
    Some(text.as_bytes()[..key.end()].iter().filter(|it| **it == b'\n').count())
}

/// By the wider rule, for where a mistake costs no program a file.
pub(crate) fn may_hold_key(bytes: &[u8]) -> bool {
    find(ALL, "", bytes).is_some()
}

/// Of the same length, with blanks for its escapes.
fn without_escapes(bytes: &[u8]) -> Cow<'_, [u8]> {
    ESCAPE.replace_all(bytes, |it: &Captures| vec![b' '; it[0].len()])
}

/// The line of a well-known service's key in the file `path`, or in a text with no name.
pub fn line_of_known_key(path: &str, bytes: &[u8]) -> Option<usize> {
    if is_fixture(path) { None } else { find(KNOWN, "", &without_escapes(bytes)) }
}

/// Where the strings of `json` have such keys, in order. It stays valid JSON without them.
pub fn known_keys(json: &[u8]) -> Vec<Range<usize>> {
    let text = without_escapes(json);
    let end_of = |rest: &Regex, at| at + rest.find(&text[at..]).map_or(0, |it| it.len());
    let (mut keys, mut at) = (Vec::new(), 0);
    while let Some(key) = FORMATS.find_at(&text, at) {
        let start = key.start();
        if PLACEHOLDER.is_match(key.as_bytes()) {
            at = key.end();
        } else if key.as_bytes().starts_with(b"-----") {
            // Only its lines go, so that a candidate cannot hide its code between two markers.
            at = end_of(&BLOCK, start).max(start + 1);
            let lines = BASE64.find_iter(&text[start..at]);
            keys.extend(lines.map(|it| start + it.start()..start + it.end()));
        } else {
            at = end_of(&WORD, key.end());
            keys.push(start..at);
        }
    }
    keys
}

fn is_fixture(path: &str) -> bool {
    path.split('/').any(|it| it == FIXTURES)
}

pub(crate) fn is_shell_script(path: &str) -> bool {
    path.ends_with(".sh") || path.ends_with(".bash")
}

/// Who has written a program's source files.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    /// It may make a key up, and must still get its score.
    Candidate,
    User,
}

fn patterns_for(path: &str, author: Author) -> Option<Patterns> {
    let extension = path.rsplit_once('.').map_or("", |(_, it)| it);
    if is_fixture(path) {
        None
    } else if may_be_secret(path) || SETTINGS.iter().any(|it| extension.eq_ignore_ascii_case(it)) {
        Some(ALL)
    } else {
        let is_code = is_source_file(path.as_ref()) && !is_shell_script(path);
        (author == Author::User || !is_code).then_some(KNOWN)
    }
}

/// Refuses the file at `path` in a program, which the user knows as `given`, if it holds a key.
pub(super) fn refuse(
    path: &str,
    given: &Path,
    author: Author,
    open: impl FnOnce() -> Result<OpenFile, Problem>,
) -> Result<(), Problem> {
    let Some(patterns) = patterns_for(path, author) else { return Ok(()) };
    let file = open()?;
    if file.size > MAX_BYTES {
        return Ok(());
    }
    find(patterns, path, &file.read(MAX_BYTES)?).map_or(Ok(()), |line| {
        let then = if author == Author::User { ", and share that" } else { "" };
        let message = format!(
            "line {line} seems to hold a key or a password, and a program's snapshot goes into \
             packs and reports; take it out, or if it is no secret, move the file into a directory \
             named {FIXTURES}{then}"
        );
        Err(Problem::new(given, message))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEX: &str = "0f3a9c1be27d45608a1fc3e9b7d20456";

    fn line(path: &str, text: impl AsRef<[u8]>) -> Option<usize> {
        find(patterns_for(path, Author::Candidate)?, path, text.as_ref())
    }

    #[test]
    fn a_known_format_is_found_in_all_but_a_candidates_code() {
        for prefix in ["sk-", "sk-proj-a_", "sk-ant-api03-", "xai-", "hf_", "glpat-", "AIzaSyA"] {
            let text = format!("#\r\nclient: {prefix}{HEX}");
            assert!(may_hold_key(text.as_bytes()), "{text}");
            for path in ["a/Config.YAML", "run.sh", "notes.txt", "nb.ipynb", ".openai", "keys.py"] {
                assert_eq!(line(path, &text), Some(2), "{path}: {text}");
            }
            assert_eq!((line("main.py", &text), line("a/fixtures/b.yaml", &text)), (None, None));
        }
        assert!(patterns_for("utils.py", Author::User).is_some());
    }

    #[test]
    fn a_known_key_is_found_whole_however_it_is_written() {
        let (word, line) = (format!("sk-{HEX}"), format!("{HEX}+/{HEX}=="));
        let words =
            ["\n@", "\x1b[1;32m@\x1b[0m", "Bearer%20@", "\0@", "\x0c@"].map(|it| (it, &word));
        let blocks = [
            "-----BEGIN PRIVATE KEY-----\r\n@\r\n@\r\n-----END",
            "(\"-----BEGIN RSA PRIVATE KEY-----\\n\"\n \"@\\n\"\n \"@\\n\")\nrun()",
            "# -----BEGIN PGP PRIVATE KEY BLOCK-----\n# Version: 2\n#\n# @\n# @",
        ];
        for (form, key) in words.into_iter().chain(blocks.map(|it| (it, &line))) {
            let mut texts = [form.replace('@', key), form.replace('@', "")];
            for _ in 0..3 {
                assert!(line_of_known_key("main.py", texts[0].as_bytes()).is_some(), "{texts:?}");
                assert_eq!(line_of_known_key("fixtures/a", texts[0].as_bytes()), None);
                texts = texts.map(|it| serde_json::json!([it, HEX]).to_string());
                let mut cut = texts[0].clone();
                for key in known_keys(texts[0].as_bytes()).into_iter().rev() {
                    cut.replace_range(key, "");
                }
                assert!(cut.ends_with(&format!(",\"{HEX}\"]")), "{cut}");
                assert_eq!(cut.replace(HEX, ""), texts[1].replace(HEX, ""));
            }
        }
    }

    #[test]
    fn any_other_key_is_found_by_its_name() {
        for text in [
            "os.getenv('AZURE_OPENAI_API_KEY', 'HEX')",
            "wandb.login(key=\"HEX\")",
            "API_KEY = (\n    'HEX'\n)",
            "{'Authorization': 'Bearer HEX'}",
            "connect(password='Tr0ub4dor&3')",
            "\u{feff}DB_PASSWORD=hunter2\r\nN=5\r\n",
            "api_key: 0f3a9c1b-e27d-4560-8a1f-c3e9b7d20456",
            "redis://:p%40ss@db/0",
        ] {
            let text = text.replace("HEX", HEX);
            assert!(may_hold_key(text.as_bytes()) && line("prod.env", &text).is_some(), "{text}");
            assert_eq!(line("cases.json", &text), None, "{text}");
        }
        assert_eq!(line("api_key.txt", HEX), Some(1));
        let utf16 = format!("\u{feff}key: {HEX}");
        let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(line("config.yaml", utf16), Some(1));
    }

    #[test]
    fn a_placeholder_or_a_name_is_no_key() {
        for text in [
            "api_key = os.environ['OPENAI_API_KEY']",
            "OPENAI_API_KEY=sk-1xxxxxxxxxxxxxxxxxxxxxxxx\nDB_PASSWORD=your-password-here",
            "DB_PASSWORD=${DB_PASSWORD}\npassword = getpass()\n    password=password,",
            "sk-learn-HistGradientBoostingRegressor task-0123456789abcdef0123456789",
            "tokenizer_class: Wav2Vec2PhonemeCTCTokenizer\nrequire_password: disabled",
            "sk-2024-01-15-experiment-baseline",
            "text.startswith('-----BEGIN PRIVATE KEY-----')",
            "/AIza0f3a9c1be27d45608a1fc3e9b7d204560f3a9c1be27d",
            "START_TOKEN = 'start_of_sequence'\nSORT_KEY=length",
            "f'postgres://me:{word}@db' or 'http://host:80/@me'",
            "{'key': 0.12345678901234567, 'token': 12345678901234567890}",
        ] {
            assert!(!may_hold_key(text.as_bytes()), "{text}");
        }
    }
}
