//! Works out which installed modules a program will import, without running any of it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use parlatory_jail::JailSpec;
use parlatory_record::{Policy, policy};
use walkdir::{DirEntry, WalkDir};

use super::Module;
use super::statements::{Statement, UseKind, statements};
use crate::interpreter::Interpreter;

/// How much of a program is read, and how many of its dotted names are looked up.
const MAX_BYTES: usize = 2 << 20;
const MAX_FILES: usize = 256;
const MAX_NAMES: usize = 2048;

const SETS_VARIABLE: &str = "the program may set an environment variable before it imports this";
const TOO_LARGE: &str =
    "the program is too large to read ahead; list this under a policy's `preload`";
const UNKNOWN: &str = "it is not a known library; list it under a policy's `preloadable`";

static KNOWN: LazyLock<Vec<String>> = LazyLock::new(|| policy::names(policy::PRELOAD));

/// The files of a program or an evaluator, on the host.
pub struct Sources {
    pub files: Vec<PathBuf>,
    pub entrypoint: PathBuf,
    /// Whether to leave out an import in a block, which may never run. That is worth it for an
    /// evaluator, which starts once in a run.
    pub is_top_level_only: bool,
}

impl Sources {
    pub(super) fn in_directory(top: &Path, entrypoint: &Path) -> Self {
        let entries = WalkDir::new(top).sort_by_file_name().into_iter().flatten();
        Self {
            files: entries.map(DirEntry::into_path).collect(),
            entrypoint: top.join(entrypoint),
            is_top_level_only: false,
        }
    }
}

#[derive(Default)]
pub struct ImportScan {
    /// Libraries in the program's order, then the standard library, most of which they bring.
    pub(super) wanted: Vec<Module>,
    /// What it imports but must not find preloaded, with the reason.
    pub withheld: BTreeMap<String, String>,
    /// The names that its own files can be imported by.
    pub own_names: BTreeSet<String>,
}

impl ImportScan {
    /// `provided` are the modules that the jail has from us.
    pub fn of(
        interpreter: &Interpreter,
        provided: &[&str],
        jail: &JailSpec,
        policy: &Policy,
        sources: &Sources,
    ) -> Self {
        let mut reader = Reader {
            interpreter,
            provided,
            environment: &jail.environment,
            own_names: BTreeSet::new(),
            unread: HashMap::new(),
            looked_up: HashSet::new(),
            found: Vec::new(),
            sets_variable: false,
            bytes: 0,
            files: 0,
        };
        reader.list(&sources.files);
        reader.read(&sources.entrypoint, false);
        // An attribute imports nothing unless its package has been imported.
        reader.found.retain(|it| !sources.is_top_level_only || !it.indented || it.module.lazy);
        reader.conclude(&policy.preloadable)
    }

    /// Wants these modules instead, whatever the program does.
    pub fn replace(&mut self, names: &[String]) {
        let module = |name: &String| Module { name: name.clone(), lazy: false };
        self.wanted = names.iter().map(module).collect();
        self.withheld.clear();
    }

    fn want(&mut self, module: Module) {
        match self.wanted.iter_mut().find(|it| it.name == module.name) {
            Some(wanted) => wanted.lazy &= module.lazy,
            None => self.wanted.push(module),
        }
    }
}

/// The server is not confined as a jail is, so a program chooses only among these.
fn may_preload(name: &str, preloadable: &[String]) -> bool {
    let is_in = |package: &String| {
        name.strip_prefix(package).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    KNOWN.iter().any(|it| it == name) || preloadable.iter().any(is_in)
}

struct Found {
    module: Module,
    standard: bool,
    indented: bool,
    after_a_variable: bool,
}

struct Reader<'a> {
    interpreter: &'a Interpreter,
    provided: &'a [&'a str],
    environment: &'a BTreeMap<String, String>,
    own_names: BTreeSet<String>,
    /// The program's source files, by the last part of their names as modules.
    unread: HashMap<String, Vec<PathBuf>>,
    looked_up: HashSet<(String, bool, bool)>,
    found: Vec<Found>,
    sets_variable: bool,
    bytes: usize,
    files: usize,
}

impl Reader<'_> {
    /// A program may put any of its directories on the path, so each that is no package counts.
    fn list(&mut self, files: &[PathBuf]) {
        for file in files {
            let kind = file.extension().unwrap_or_default();
            if !["py", "pyc", "so"].iter().any(|known| kind == *known) {
                continue;
            }
            let is_package = file.file_prefix().is_some_and(|name| name == "__init__");
            let module = file.parent().filter(|_| is_package).unwrap_or(file);
            let name = module.file_prefix().unwrap_or_default().to_string_lossy();
            if !module.with_file_name("__init__.py").exists() {
                self.own_names.insert(name.to_string());
            }
            if kind == "py" {
                self.unread.entry(name.into()).or_default().push(file.into());
            }
        }
    }

    /// Reads a file, and those of the program's that it imports, in the order that they would run.
    fn read(&mut self, path: &Path, late: bool) {
        if self.is_over_limit() {
            return;
        }
        let mut bytes = Vec::new();
        _ = File::open(path).and_then(|file| file.take(MAX_BYTES as u64).read_to_end(&mut bytes));
        self.bytes += bytes.len();
        self.files += 1;
        for statement in statements(&String::from_utf8_lossy(&bytes)) {
            match statement {
                Statement::Use { parts, how, indented } => {
                    self.follow(&parts, how, late || indented)
                }
                Statement::SetVariable { name, value, only_if_unset } => {
                    let now = name.and_then(|name| self.environment.get(name));
                    self.sets_variable |=
                        !now.is_some_and(|now| only_if_unset || value == Some(now));
                }
            }
        }
    }

    fn is_over_limit(&self) -> bool {
        self.bytes >= MAX_BYTES || self.files >= MAX_FILES || self.looked_up.len() >= MAX_NAMES
    }

    fn follow(&mut self, parts: &[&str], how: UseKind, indented: bool) {
        let lazy = how == UseKind::Attribute;
        if self.is_over_limit() || !self.looked_up.insert((parts.join("."), lazy, indented)) {
            return;
        }
        let is_own = how == UseKind::RelativeImport
            || parts.first().is_some_and(|first| self.own_names.contains(*first));
        // Private modules and test suites are the ones that do more than define things.
        let is_plain = |part: &&str| {
            part.starts_with(char::is_alphabetic)
                && part.chars().all(|c| c.is_alphanumeric() || c == '_')
                && !["test", "tests"].contains(part)
        };
        let plain = &parts[..parts.iter().copied().take_while(is_plain).count()];
        let installed = match plain {
            _ if is_own => None,
            [first, ..] if self.provided.contains(first) => Some((1, false)),
            _ => self.interpreter.installed(plain).map(|found| (found.depth, found.standard)),
        };
        let Some((depth, standard)) = installed else {
            let own = parts.iter().filter_map(|part| self.unread.remove(*part));
            for file in own.flatten().collect::<Vec<_>>() {
                self.read(&file, indented);
            }
            return;
        };
        self.found.extend((1..=depth).map(|length| Found {
            module: Module { name: parts[..length].join("."), lazy },
            standard,
            indented,
            after_a_variable: self.sets_variable,
        }));
    }

    /// A library reads variables such as `OMP_NUM_THREADS` once, when it is imported.
    fn conclude(mut self, preloadable: &[String]) -> ImportScan {
        let (too_large, mut scan) = (self.is_over_limit(), ImportScan::default());
        self.found.sort_by_key(|found| found.standard);
        for found in self.found {
            let name = &found.module.name;
            if !self.provided.contains(&name.as_str()) && !may_preload(name, preloadable) {
                // The rest of a known library, like the standard library, costs an episode little.
                if !found.standard && !name.contains('.') {
                    scan.withheld.insert(found.module.name, UNKNOWN.into());
                }
                continue;
            }
            let too_early = found.after_a_variable || (found.indented && self.sets_variable);
            match too_large.then_some(TOO_LARGE).or(too_early.then_some(SETS_VARIABLE)) {
                Some(reason) if !found.standard => {
                    scan.withheld.insert(found.module.name, reason.into());
                }
                _ => scan.want(found.module),
            }
        }
        scan.own_names = self.own_names;
        scan
    }
}
