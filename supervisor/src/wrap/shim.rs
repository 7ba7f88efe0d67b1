//! Writes the file that a search tool runs in place of the evaluator.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, path};

use parlatory_common::{Error, Step};
use parlatory_store::Program;
use parlatory_wrap::EvaluatorFolder;
use serde_json::json;

use super::{Arguments, SplitArguments};
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::text;

const TEMPLATE: &str = include_str!("../../../candidate-runtime/host/shim.py");
const PLACE: &str = "SETTINGS: dict[str, Any] = {}";
/// How every shim starts, so that no other file is replaced.
const MARK: &str = "#!/usr/bin/env python3\n# Written by `parlatory wrap --shim`.";

pub fn write(
    path: &Path,
    arguments: &Arguments,
    words: &SplitArguments,
    common: &Common,
) -> Result {
    if fs::read(path).is_ok_and(|old| !old.starts_with(MARK.as_bytes())) {
        return Err(Error::invalid(path, "exists, and is no shim; name another file").into());
    }
    if path.extension().is_none_or(|it| it != "py") {
        return Err(Error::invalid(path, "must end in .py, or OpenEvolve cannot load it").into());
    }
    if common.follow {
        let message = "--follow does not go with --shim: Shinka would show its model both logs";
        return Err(Failure::usage(message));
    }
    // A mistake is better found now than in every generation.
    common.policy()?;
    let folder = EvaluatorFolder::of(&arguments.evaluator)?;
    for (flag, paths) in [("--share", &arguments.share), ("--mount", &arguments.mount)] {
        if let Some(missing) = paths.iter().find(|path| !path.exists()) {
            return Err(Error::invalid(missing, format!("does not exist; check {flag}")).into());
        }
    }
    arguments.share.iter().try_for_each(|path| Program::admit(path)).map_err(Error::from)?;
    let python = common.interpreter(Some(&folder.path))?.record().executable;
    let binary = env::current_exe().step("find our own binary")?;

    let mut flags: Vec<_> = words.lasting_flags().collect();
    if !flags.iter().any(|flag| flag == "--python") {
        flags.extend(["--python".into(), (&python).into()]);
    }
    let as_text = |word: std::ffi::OsString| {
        word.into_string().map_err(|word| Failure::usage(format!("{word:?} is not UTF-8")))
    };
    // With only text and numbers in it, JSON is Python too.
    let settings = json!({
        "parlatory": as_text(binary.into())?,
        "evaluator": as_text(folder.evaluator.into())?,
        "flags": flags.into_iter().map(as_text).collect::<Result<Vec<_>>>()?,
        "function": arguments.evaluator_function.as_deref().unwrap_or("evaluate"),
        "arguments": arguments.passed,
        "worst_score": arguments.worst_score,
    });
    let filled = PLACE.replace("{}", &format!("{settings:#}"));
    let written = fs::write(path, TEMPLATE.replacen(PLACE, &filled, 1))
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)))
        .and_then(|()| path::absolute(path));
    let path =
        written.map_err(|error| Error::invalid(path, format!("cannot be written: {error}")))?;

    if arguments.one_jail {
        text::print_stderr("warning: with --one-jail, the search's scores are not protected");
    }
    if common.json {
        text::print_json(&json!({"shim": path.to_string_lossy(), "python": python}))?;
    } else {
        let (path, python) = (text::escaped(path.display()), text::escaped(python));
        writeln!(
            io::stdout(),
            "Wrote {path}. Both jails will run {python}.\n\
             Give it to ShinkaEvolve as python_executable or eval_program_path, or to OpenEvolve \
             as the evaluator."
        )?;
    }
    Ok(Status::Completed)
}
