//! Separates our arguments on a `wrap` command line from the evaluator's, which clap cannot do.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path};

use clap::{Command, ValueHint};

const WRAP: &str = "wrap";

#[derive(Default)]
pub struct SplitArguments {
    ours: Vec<OsString>,
    theirs: Vec<OsString>,
    /// Our flags once more, in a form that holds in any working directory.
    flags: Vec<(String, Option<OsString>)>,
}

impl SplitArguments {
    /// The line of any other command is left as it is.
    pub fn new(command: Command, mut line: impl Iterator<Item = OsString>) -> Self {
        let wrap = command.find_subcommand(WRAP).expect("it is a command");
        let known: Vec<_> = command
            .get_arguments()
            .chain(wrap.get_arguments())
            // After `wrap` it is the evaluator's, since many have such a flag.
            .filter(|it| it.get_id() != "verbose")
            .collect();
        let mut words = Self::default();
        words.ours.extend(line.next());
        let (mut is_wrap, mut has_evaluator, mut follows_their_flag) = (false, false, false);
        while let Some(word) = line.next() {
            let text = word.to_string_lossy().into_owned();
            let (name, joined) = text
                .split_once('=')
                .map_or((&*text, None), |(name, value)| (name, Some(value.into())));
            let long = name.strip_prefix("--").unwrap_or_default();
            let is_flag = text.starts_with('-');
            let may_be_value = std::mem::take(&mut follows_their_flag);
            let is_verbose = text == "--verbose" || text.trim_end_matches('v') == "-";
            if is_verbose && !is_wrap {
                words.ours.push(word);
            } else if let Some(flag) = known.iter().find(|it| it.get_long() == Some(long)) {
                let wants_next = joined.is_none() && flag.get_action().takes_values();
                let next = wants_next.then(|| line.next()).flatten();
                words.ours.extend([word].into_iter().chain(next.clone()));
                let mut value = joined.or(next);
                // `--python python3.12` is looked up on PATH, so a shim names what that found.
                if long == "python" && value.as_deref().is_some_and(is_command) {
                    continue;
                }
                if flag.get_value_hint() == ValueHint::AnyPath {
                    value = value.map(|it| path::absolute(&it).map_or(it, Into::into));
                }
                words.flags.push((name.into(), value));
            } else if !is_wrap {
                is_wrap = word == WRAP;
                words.ours.push(word);
                if !is_wrap {
                    words.ours.extend(line.by_ref());
                }
            } else if word == "--" {
                words.theirs.extend(line.by_ref());
            } else if word == "-h" || word == "--help" {
                words.ours.push(word);
            } else if !has_evaluator && !is_flag && (!may_be_value || text.ends_with(".py")) {
                has_evaluator = true;
                words.ours.push(word);
            } else {
                follows_their_flag = is_flag && joined.is_none();
                words.theirs.push(word);
            }
        }
        words
    }

    /// The line for clap, with all of the evaluator's words after `--`.
    pub fn all(&self) -> Vec<OsString> {
        if self.theirs.is_empty() {
            return self.ours.clone();
        }
        [&self.ours[..], &["--".into()], &self.theirs].concat()
    }

    /// The flags that a shim repeats, with their values. `--json` would show a model the record.
    pub(super) fn lasting_flags(&self) -> impl Iterator<Item = OsString> {
        let lasts = |name: &str| !["--shim", "--json"].contains(&name);
        self.flags
            .iter()
            .filter(move |(name, _)| lasts(name))
            .flat_map(|(name, value)| [name.into()].into_iter().chain(value.clone()))
    }
}

fn is_command(word: &OsStr) -> bool {
    !word.as_bytes().contains(&b'/') && !Path::new(word).is_dir()
}
