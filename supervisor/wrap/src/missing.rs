//! Tells what a jail lacked, and the flag that supplies it. Only the host knows that it exists.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use parlatory_record::Blame;
use parlatory_runtime::tokens::mentions;
use serde::Deserialize;

/// Where a program's jail has it, and what is shared with it.
pub(super) const PROGRAM_DIRECTORY: &str = "/program/src";

/// What `wrap_missing.py` or `wrap_lacks.py` has seen looked for in vain.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sought {
    Variable,
    OptionalVariable,
    File,
    Module,
    ReadOnly,
    /// The program raised for want of these two.
    ProgramModule,
    ProgramFile,
    /// It went on without these. A module has its directory if the program chose one.
    OptionalModule,
    OptionalFile,
    /// It then made this file itself, so the host's may only be an old copy.
    RemadeFile,
    /// `DIRECTORY/*.EXTENSION`, of which it wants every file.
    Pattern,
    /// `DIRECTORY/*`, perhaps with an extension, of which it may want none.
    Listing,
}

pub(super) struct Lack {
    pub advice: String,
    /// Whose failure it is, if the evaluation cannot have its native score.
    pub blame: Option<Blame>,
}

/// The places on the host that an evaluation would have had natively. All paths are canonical.
pub(super) struct Surroundings<'a> {
    pub evaluator: &'a Path,
    pub program: &'a Path,
    pub working_directory: &'a Path,
    /// The store, the key and the results.
    pub private: &'a [PathBuf],
    /// The evaluator, and what is shared with the program.
    pub trusted: &'a [PathBuf],
    /// These alone are as the user gave them.
    pub mounts: &'a [PathBuf],
    /// The files beside the evaluator that it is not shown, since they have been programs.
    pub candidates: &'a [PathBuf],
}

impl Surroundings<'_> {
    /// `None` if the host lacks it too. The program chooses the `name` of what it seeks.
    pub fn explain(&self, sought: Sought, name: &str) -> Option<Lack> {
        let lack = |advice, blame| Some(Lack { advice, blame });
        let path = Path::new(name);
        match sought {
            Sought::Variable | Sought::OptionalVariable => {
                let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                let is_set = is_name && env::var_os(name).is_some();
                let start = format!("the evaluator reads the variable {name}");
                match sought {
                    _ if is_set => lack(
                        format!("{start}, which a jail lacks; add --env {name}"),
                        Some(Blame::Evaluator),
                    ),
                    Sought::Variable if is_name => {
                        lack(format!("{start}, which is not set; add --env {name}=VALUE"), None)
                    }
                    _ => None,
                }
            }
            Sought::File | Sought::Module => {
                if !path.exists() || path == self.program || self.is_private(path) {
                    return None;
                }
                let is_candidate = self.candidates.iter().any(|it| path.starts_with(it));
                let flag = if is_candidate { "--share" } else { "--mount" };
                lack(
                    format!("the evaluator needs {name}, which its jail lacks; add {flag} {name}"),
                    Some(Blame::Evaluator),
                )
            }
            Sought::ReadOnly => {
                let place = path.ancestors().find(|it| it.exists())?.display();
                let advice = "it can make files in its working directory and in /tmp";
                lack(format!("the evaluator cannot write to {place}; {advice}"), None)
            }
            Sought::ProgramModule | Sought::OptionalModule => {
                let module = path.file_name()?.to_str()?;
                let find = |it: PathBuf| self.withheld(&module_file(it.parent()?, module)?);
                let file = self.places(path).into_iter().find_map(find)?;
                let advice = format!("the program imports {module}, which its jail lacks");
                let has_raised = matches!(sought, Sought::ProgramModule);
                let blame = if has_raised { Blame::Evaluator } else { Blame::Candidate };
                lack(format!("{advice}; {}", self.how_to_share(&file)), Some(blame))
            }
            Sought::ProgramFile | Sought::OptionalFile => {
                let file = self.places(path).iter().find_map(|it| self.withheld(it))?;
                let advice = format!("the program opens {}, which its jail lacks", shown(&file));
                lack(format!("{advice}; {}", self.how_to_share(&file)), Some(Blame::Candidate))
            }
            Sought::RemadeFile => {
                self.places(path).iter().find_map(|it| self.withheld(it))?;
                let advice = "the program looks for a file that its jail lacks, and then writes it; \
                              if it is meant to read yours, name that with --share";
                lack(advice.into(), None)
            }
            Sought::Pattern | Sought::Listing => {
                let is_unseen = |it: &PathBuf| {
                    let name = it.file_name().unwrap_or_default().to_string_lossy();
                    path.extension().is_none_or(|wanted| it.extension() == Some(wanted))
                        && !(name.starts_with('.') || name == "__pycache__")
                        && self.withheld(it).is_some_and(|it| !self.is_shared(&it))
                };
                entries(&self.places(path.parent()?).pop()?).find(is_unseen)?;
                let advice = "the program lists a directory, and its jail lacks files that are \
                              there; if it needs any, name them with --share";
                lack(advice.into(), matches!(sought, Sought::Pattern).then_some(Blame::Candidate))
            }
        }
    }

    /// Whether a model may be told of a path that the program sought. A name that its source does
    /// not spell out could hold test data, and a hidden file is often a secret.
    pub fn may_name(&self, sought: Sought, name: &str) -> bool {
        let source = fs::read(self.program).unwrap_or_default();
        let source = String::from_utf8_lossy(&source);
        let path = Path::new(name);
        let starts = self.starts().into_iter().chain([Path::new(PROGRAM_DIRECTORY)]);
        let chosen = starts.flat_map(|it| path.strip_prefix(it)).min_by_key(|it| it.iter().count());
        let is_module = matches!(sought, Sought::ProgramModule | Sought::OptionalModule);
        let parts = chosen.unwrap_or(path).iter().filter(|it| *it != "/" && *it != "..");
        parts.rev().map(OsStr::to_string_lossy).enumerate().all(|(at, part)| {
            let is_imported = is_module && at == 0 && mentions(&source, &part);
            !part.starts_with('.') && (is_imported || is_quoted(&source, &part))
        })
    }

    /// Where relative paths and imports start.
    fn starts(&self) -> [&Path; 3] {
        let [ours, theirs] = [self.evaluator, self.program].map(|it| it.parent().unwrap_or(it));
        [ours, theirs, self.working_directory]
    }

    /// Where the host may have what the program's jail lacks at `path`.
    fn places(&self, path: &Path) -> Vec<PathBuf> {
        let starts = self.starts();
        match path.strip_prefix(PROGRAM_DIRECTORY) {
            Ok(beside) => vec![starts[1].join(beside)],
            Err(_) => starts.map(|it| it.join(path)).into(),
        }
    }

    /// The path, if the user could share it. No answer depends on the rest of the host.
    fn withheld(&self, path: &Path) -> Option<PathBuf> {
        let found = path.canonicalize().ok()?;
        let is_plain = path.components().all(|it| it.as_os_str() != "..");
        // A link in one of these places is the user's own.
        let is_in = |place: &Path| found.starts_with(place) || is_plain && path.starts_with(place);
        let mut mounts = self.mounts.iter().flat_map(fs::canonicalize);
        let is_near = self.starts().into_iter().any(is_in) || mounts.any(|it| is_in(&it));
        let named = if is_plain { path.components().collect() } else { found.clone() };
        (is_near && self.can_be_shared(&found)).then_some(named)
    }

    fn can_be_shared(&self, path: &Path) -> bool {
        !self.evaluator.starts_with(path)
            && !self.program.starts_with(path)
            && !self.is_private(path)
    }

    fn is_shared(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| self.trusted.iter().any(|it| real.starts_with(it)))
    }

    /// A shared path keeps only its last name, so `data/a.csv` needs all of `data`.
    fn how_to_share(&self, file: &Path) -> String {
        let is_top = |it: &&Path| it.parent().is_some_and(|it| self.starts().contains(&it));
        let top = file.ancestors().find(is_top).filter(|it| self.can_be_shared(it)).unwrap_or(file);
        if self.is_shared(top) {
            return "what --share names is in the program's own directory, under its last name"
                .into();
        }
        format!("if it may, add --share {}", shown(top))
    }

    fn is_private(&self, path: &Path) -> bool {
        self.private.iter().any(|it| path.starts_with(it))
    }
}

/// Whether it is a whole string of the source, or a whole part of a path there.
fn is_quoted(source: &str, name: &str) -> bool {
    const EDGES: [char; 3] = ['"', '\'', '/'];
    source.match_indices(name).any(|(at, _)| {
        source[..at].ends_with(EDGES) && source[at + name.len()..].starts_with(EDGES)
    })
}

fn shown(path: &Path) -> String {
    let here = env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).display().to_string()
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path())
}

/// The source, the compiled module or the package that `import name` finds in `directory`.
fn module_file(directory: &Path, name: &str) -> Option<PathBuf> {
    let is_code = |it: &PathBuf| it.extension().is_some_and(|it| it == "py" || it == "so");
    let is_named = |it: &PathBuf| {
        it.file_name().and_then(OsStr::to_str).and_then(|it| it.split('.').next()) == Some(name)
    };
    let package = Some(directory.join(name)).filter(|it| entries(it).any(|it| is_code(&it)));
    package.or_else(|| entries(directory).filter(is_named).filter(is_code).min())
}
