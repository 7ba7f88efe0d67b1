//! A candidate's program: a directory, or one source file.

mod entrypoint;
mod keys;
mod secrets;
mod snapshot;
mod spec;

use std::path::{Path, PathBuf};

pub use entrypoint::is_hidden;
use keys::Author;
pub(crate) use keys::{is_shell_script, may_hold_key};
pub use keys::{known_keys, line_of_known_key};
use parlatory_common::safe_dir::{Item, Listing, ListingLimits, SafeDir, check_size};
use parlatory_common::{Invalid, Problem, unreadable};
use parlatory_record::Languages;
pub use secrets::is_secret;
pub(crate) use secrets::may_be_secret;
pub(crate) use snapshot::COPYING;
pub use snapshot::SnapshotWriter;

pub const SPEC_FILE: &str = "program_spec.toml";
const DEFAULT_ENTRYPOINT: &str = "src/program.py";
const NAMED_LIKE_SECRET: &str = "is named like a secret, and a program's snapshot goes into packs \
    and reports; rename it if the program needs it, or else move it away";

/// Room for model weights, but a home directory named by mistake is refused in a moment.
pub const LIMITS: ListingLimits = ListingLimits { bytes: 4 << 30, entries: 50_000, depth: 64 };

/// Whether a single file of this name can be a program, whatever the policy.
pub fn is_source_file(path: &Path) -> bool {
    Languages::built_in().of_file(path).is_some()
}

/// What a single file is called in its snapshot.
fn entrypoint_for(file: &Path) -> PathBuf {
    Path::new(DEFAULT_ENTRYPOINT).with_extension(file.extension().unwrap_or_default())
}

/// A program that can be run.
#[derive(Clone, Debug)]
pub struct Program {
    /// The directory or the single file, as a canonical path.
    pub source: PathBuf,
    /// The file that starts it, relative to a snapshot.
    pub entrypoint: PathBuf,
    /// Its dot-entries that hold secrets or history, which a snapshot leaves out.
    pub left_out: Vec<String>,
    skip: fn(&str) -> bool,
    /// The name of a single file, if the program is one. Nothing beside it is read.
    file_name: Option<String>,
}

impl Program {
    /// Opens a program directory or a source file, or says everything that is wrong with it.
    pub fn open(path: &Path) -> Result<Self, Invalid> {
        Self::open_as(path, false, None)
    }

    /// The same, for a program that must be in one of these `languages`.
    pub fn open_in(path: &Path, languages: &Languages) -> Result<Self, Invalid> {
        Self::open_as(path, false, Some(languages))
    }

    /// Opens a snapshot whole, since its digest covers all that it was made with.
    pub fn open_snapshot(path: &Path, languages: &Languages) -> Result<Self, Invalid> {
        Self::open_as(path, true, Some(languages))
    }

    fn open_as(
        path: &Path,
        is_snapshot: bool,
        required: Option<&Languages>,
    ) -> Result<Self, Invalid> {
        let skip = if is_snapshot { |_: &str| false } else { is_secret };
        let languages = required.unwrap_or(Languages::built_in());
        let source = path.canonicalize().map_err(|e| unreadable(path, e))?;
        if !source.is_dir() {
            return Self::open_file(source, path, languages);
        }
        let tree = SafeDir::open(&source, path)?;
        let entrypoint = match spec::entrypoint(&tree, required)? {
            Some(named) => named,
            None => entrypoint::find(&tree, &tree.list_except("", &LIMITS, skip)?, languages)?,
        };
        if skip(&entrypoint) {
            let message = "has a name that is reserved for secrets or history; rename it";
            return Err(tree.problem(&entrypoint, message).into());
        }
        let listing = list(&tree, skip)?;
        if !is_snapshot {
            refuse_secrets(&tree, "", &listing, Author::Candidate)?;
        }
        let left_out = listing.skipped;
        Ok(Self { left_out, skip, source, entrypoint: entrypoint.into(), file_name: None })
    }

    /// Whether `directory` has a program's layout.
    pub fn is_at(directory: &Path) -> bool {
        let holds = |path| directory.join(path).symlink_metadata().is_ok();
        let is_entrypoint =
            |name: &Path| is_source_file(name) && entrypoint_for(name).ends_with(name);
        let sources = || directory.join("src").read_dir().into_iter().flatten().flatten();
        holds(SPEC_FILE)
            || holds(DEFAULT_ENTRYPOINT)
            || sources().any(|it| is_entrypoint(it.file_name().as_ref()))
    }

    /// Refuses to add a file or directory to a program, if its snapshot would leave that out, or
    /// anything in it but a dot-entry, or if it holds a key.
    pub fn admit(path: &Path) -> Result<(), Problem> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if is_secret(&name) {
            return Err(Problem::new(path, NAMED_LIKE_SECRET));
        }
        let Ok(real) = path.canonicalize() else { return Ok(()) };
        if !real.is_dir() {
            let real_name = real.file_name().unwrap_or_default().to_string_lossy();
            return keys::refuse(&name, path, Author::User, || parent(&real)?.file(&real_name));
        }
        let tree = SafeDir::open(&real, path)?;
        refuse_secrets(&tree, &name, &tree.list_except("", &LIMITS, is_secret)?, Author::User)
    }

    /// Refuses an `--out`, which need not exist yet, that would become part of a program.
    pub fn keep_out(out: &Path) -> Result<(), Problem> {
        let absolute = std::path::absolute(out).unwrap_or_default();
        let real = absolute.ancestors().find_map(|it| it.canonicalize().ok());
        let mut above = real.iter().flat_map(|real| real.ancestors());
        above.find(|it| Self::is_at(it)).map_or(Ok(()), |program| {
            let message = format!(
                "would be among the files of the program {}, where its candidate could read it; \
                 name another --out",
                program.display()
            );
            Err(Problem::new(out, message))
        })
    }

    fn open_file(source: PathBuf, given: &Path, languages: &Languages) -> Result<Self, Invalid> {
        let name = source.file_name().and_then(|name| name.to_str());
        let Some(name) = name.filter(|_| languages.of_file(given).is_some()).map(str::to_owned)
        else {
            let others = languages.iter().filter_map(|(_, row)| row.extensions.first());
            let others: String = others.map(|it| format!(", .{it}")).collect();
            let message = format!(
                "is not a program; name a program directory or a .py{others} file, or add its \
                 language to the policy"
            );
            return Err(Problem::new(given, message).into());
        };
        check_size(given, parent(&source)?.file(&name)?.size, LIMITS.bytes)?;
        Ok(Self {
            source,
            entrypoint: entrypoint_for(given),
            left_out: Vec::new(),
            skip: is_secret,
            file_name: Some(name),
        })
    }
}

fn parent(file: &Path) -> Result<SafeDir, Problem> {
    let dir = file.parent().unwrap_or(file);
    SafeDir::open(dir, dir)
}

/// The `tree` has that `name` in its program.
fn refuse_secrets(
    tree: &SafeDir,
    name: &str,
    listing: &Listing,
    author: Author,
) -> Result<(), Problem> {
    // A program may well read an entry with no leading dot, and would score differently without it.
    let is_dot_entry = |path: &str| path.rsplit('/').next().is_some_and(|it| it.starts_with('.'));
    if let Some(lost) = listing.skipped.iter().find(|path| !is_dot_entry(path)) {
        return Err(tree.problem(lost, NAMED_LIKE_SECRET));
    }
    listing.items.iter().filter(|it| !it.is_directory).try_for_each(|Item { path, .. }| {
        keys::refuse(&format!("{name}/{path}"), &tree.name_of(path), author, || tree.file(path))
    })
}

fn list(tree: &SafeDir, skip: fn(&str) -> bool) -> Result<Listing, Invalid> {
    let mut listing = tree.list_except("", &LIMITS, skip)?;
    Invalid::unless_empty(std::mem::take(&mut listing.refused))?;
    Ok(listing)
}
