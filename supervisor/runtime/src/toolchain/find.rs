//! Finds a row's tools on the host. Nothing here depends on a program or on the working directory.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use parlatory_common::{Error, Result};
use parlatory_record::languages::Language;

use super::exposure::{Exposure, prefix_of};
use super::{JAVA_BUILD, Toolchain};
use crate::interpreter::search_path;

/// Gives the hash of a file's content. Some tools are large enough to be worth a cache.
pub type HashFile<'a> = dyn Fn(&Path) -> io::Result<blake3::Hash> + 'a;

impl Toolchain {
    /// The first of the row's tools that works. Without one, the error says what to install.
    pub fn find(language: &str, row: &Language, hash: &HashFile<'_>) -> Result<Self> {
        let mut failure = None;
        for tool in row.tools.iter().filter_map(|name| on_path(name)) {
            match Self::at(&tool, language, row, hash) {
                Ok(found) => return Ok(found),
                Err(error) => {
                    _ = failure.get_or_insert(format!("{} fails: {error}", tool.display()))
                }
            }
        }
        let cause = failure.unwrap_or_else(|| format!("PATH has no {}", row.tools.join(" or ")));
        let remedy = match row.package.as_str() {
            "" => "install it".into(),
            package => format!("install the package {package}"),
        };
        let step = format_args!("find a toolchain for {language}");
        Err(Error::host(step, format!("{cause}; {remedy}")))
    }

    fn at(tool: &Path, language: &str, row: &Language, hash: &HashFile<'_>) -> io::Result<Self> {
        let (executable, prefix) = if row.locate.is_empty() {
            (tool.to_owned(), prefix_of(&tool.canonicalize()?))
        } else {
            let (said, _) = ask(command("/bin/sh").args(["-c", &row.locate]).env("tool", tool))?;
            let located = PathBuf::from(said.lines().last().unwrap_or_default());
            if !located.is_absolute() || !is_executable(&located) {
                return Err(io::Error::other(format!("its real path is given as {located:?}")));
            }
            (located.clone(), prefix_of(&located))
        };
        let (output, errors) = ask(command(&executable).args(&row.version))?;
        let mut lines = output.lines().chain(errors.lines());
        let version = lines.find(|it| !it.trim().is_empty()).unwrap_or_default().trim().to_owned();

        let helpers = row.helpers.iter().filter_map(|name| on_path(name));
        let programs: Vec<_> = [executable.clone()].into_iter().chain(helpers).collect();
        let mut digest = blake3::Hasher::new();
        for program in &programs {
            digest.update(hash(program)?.as_bytes());
        }
        // The rest says only how to find and test the tool, or which files are the language's.
        let Language { environment, prepare, build, start, stack_mib, paths, .. } = row;
        let limits = (row.build_seconds, row.build_memory_mib, row.build_output_mib, stack_mib);
        let ours = prepare.contains(JAVA_BUILD.0).then_some(JAVA_BUILD.1);
        let settings = (&version, environment, prepare, build, start, paths, limits, ours);
        digest.update(&serde_json::to_vec(&settings)?);
        tracing::info!(language, ?executable, version, "found a toolchain");
        Ok(Self {
            language: language.to_owned(),
            row: row.clone(),
            digest: parlatory_record::label(digest.finalize()),
            exposure: Exposure::of(&programs, &prefix, &row.paths)?,
            executable,
            version,
            prefix,
        })
    }
}

/// An absolute `name` stands for itself.
fn on_path(name: &str) -> Option<PathBuf> {
    let directories = env::var_os("PATH").unwrap_or_default();
    let mut paths = env::split_paths(&directories).map(|it| it.join(name));
    paths.find(|it| it.is_absolute() && it.to_str().is_some() && is_executable(it))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// It has the caller's variables, which a proxy needs. It starts in `/`, since proxies and Go choose
/// what to run by files in the working directory, which may be a candidate's.
pub(super) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir("/")
        .envs([("PWD", "/"), ("LC_ALL", "C"), ("GOTOOLCHAIN", "local")])
        .envs(["PATH", "LD_LIBRARY_PATH"].map(|name| search_path(name, Path::is_dir)))
        .stdin(Stdio::null());
    command
}

/// What a command prints on its two streams, if it succeeds.
pub(super) fn ask(command: &mut Command) -> io::Result<(String, String)> {
    let ended = command.output()?;
    let [output, errors] =
        [ended.stdout, ended.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    if ended.status.success() {
        return Ok((output, errors));
    }
    let said = errors.lines().find(|it| !it.trim().is_empty());
    Err(io::Error::other(said.map_or_else(|| ended.status.to_string(), Into::into)))
}
