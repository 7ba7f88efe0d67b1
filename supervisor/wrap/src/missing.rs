//! Tells what a jail lacked, and the flag that supplies it. Only the host knows that it exists.

use std::env;
use std::path::{Path, PathBuf};

use parlatory_record::Blame;
use serde::Deserialize;

/// Where a program's jail has it, and what is shared with it.
pub(super) const PROGRAM_DIRECTORY: &str = "/program/src";

/// What `wrap_missing.py` has seen looked for in vain.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sought {
    Variable,
    OptionalVariable,
    File,
    Module,
    ReadOnly,
    ProgramModule,
    ProgramFile,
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
            Sought::ProgramModule => {
                let names = [format!("{name}.py"), name.into()];
                let file = self.shown(&names.iter().find_map(|it| self.beside(it.as_ref()))?);
                let advice = format!("the program imports {name}, which its jail lacks");
                lack(format!("{advice}; add --share {file}"), Some(Blame::Evaluator))
            }
            Sought::ProgramFile => {
                let path = path.strip_prefix(PROGRAM_DIRECTORY).unwrap_or(path);
                let file = self.shown(&self.beside(path)?);
                let advice = format!("the program opens {file}, which its jail lacks");
                lack(format!("{advice}; if it may, add --share {file}"), Some(Blame::Candidate))
            }
        }
    }

    /// A file near the evaluator or the program, that could be shared.
    fn beside(&self, path: &Path) -> Option<PathBuf> {
        let folders = [self.evaluator, self.program].map(|it| it.parent().unwrap_or(it));
        let starts = folders.into_iter().chain([self.working_directory]);
        starts.flat_map(|start| start.join(path).canonicalize()).find(|found| {
            folders.iter().any(|it| found.starts_with(it))
                && !self.evaluator.starts_with(found)
                && !self.program.starts_with(found)
                && !self.is_private(found)
        })
    }

    fn is_private(&self, path: &Path) -> bool {
        self.private.iter().any(|it| path.starts_with(it))
    }

    fn shown(&self, path: &Path) -> String {
        let here = env::current_dir().unwrap_or_default();
        path.strip_prefix(here).unwrap_or(path).display().to_string()
    }
}
