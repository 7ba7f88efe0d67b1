//! What a wrapped evaluator's jail holds: its folder, our Python, and the settings for that.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parlatory_common::{Error, Result, Step};
use parlatory_jail::Access;
use parlatory_runner::view::View;
use parlatory_runner::{Evaluator, Files, RUN_FILES, RunFiles};
use parlatory_runtime::python::{self, Embedded};
use parlatory_runtime::{CODE_DIRECTORY, EvaluatorImports, Toolchain, embed};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::program::Staged;
use crate::{STAGING, Wrap, folder};

const DRIVER: &str = "wrap_driver";
const STAND_IN: Embedded = embed!("evaluator", "stand_in.py");
const LIBRARY: [Embedded; 29] = [
    embed!("evaluator", "sitecustomize.py"),
    embed!("evaluator", "wrap_calls.py"),
    embed!("evaluator", "wrap_clock.py"),
    embed!("evaluator", "wrap_compiling.py"),
    embed!("evaluator", "wrap_copies.py"),
    embed!("evaluator", "wrap_driver.py"),
    embed!("evaluator", "wrap_files.py"),
    embed!("evaluator", "wrap_flow.py"),
    embed!("evaluator", "wrap_flow_calls.py"),
    embed!("evaluator", "wrap_flow_syntax.py"),
    embed!("evaluator", "wrap_flow_values.py"),
    embed!("evaluator", "wrap_formulas.py"),
    embed!("evaluator", "wrap_frames.py"),
    embed!("evaluator", "wrap_hooks.py"),
    embed!("evaluator", "wrap_launcher.py"),
    embed!("evaluator", "wrap_listeners.py"),
    embed!("evaluator", "wrap_lost.py"),
    embed!("evaluator", "wrap_meters.py"),
    embed!("evaluator", "wrap_missing.py"),
    embed!("evaluator", "wrap_module.py"),
    embed!("evaluator", "wrap_notes.py"),
    embed!("evaluator", "wrap_patches.py"),
    embed!("evaluator", "wrap_report.py"),
    embed!("evaluator", "wrap_returned.py"),
    embed!("evaluator", "wrap_seeds.py"),
    embed!("evaluator", "wrap_source.py"),
    embed!("evaluator", "wrap_state.py"),
    embed!("evaluator", "wrap_streams.py"),
    embed!("evaluator", "wrap_subprocess.py"),
];
const COPIES: &str = "/evaluator-copies";
const SETTINGS: &str = ".wrap.json";
/// Among the run's own files. It holds the path of the stand-in.
const STAND_IN_PATH: &str = ".stand-in";

/// What `wrap_notes.py` reads. It is kept with the evaluator's files, and so is a condition.
#[derive(Serialize)]
struct Settings<'a> {
    evaluator: &'a Path,
    working_directory: &'a Path,
    function: Option<&'a str>,
    arguments: &'a [String],
    keywords: &'a Map<String, Value>,
    shared: &'a [String],
    shared_paths: &'a BTreeMap<PathBuf, PathBuf>,
    links: &'a [String],
    allow_non_finite: bool,
    allow_in_place: bool,
    ignore_meters: bool,
    separated: bool,
    call_timeout_seconds: Option<f64>,
    writable: &'a [PathBuf],
    copied: &'a [PathBuf],
    folder_digest: &'a str,
    /// A value may be a secret, so these are digests.
    variables: BTreeMap<&'a str, String>,
    toolchains: Vec<&'a str>,
}

/// One evaluation's parts, beyond what the user gave.
pub(super) struct Parts<'a> {
    pub view: View,
    pub stand_in: &'a Path,
    pub program: &'a Staged,
    pub working_directory: &'a Path,
    pub call_timeout_seconds: Option<f64>,
    pub toolchains: Vec<Arc<Toolchain>>,
}

impl Wrap<'_> {
    /// The folder keeps its host path, so that the paths in an evaluator still hold.
    pub(super) fn evaluator(&self, parts: Parts<'_>) -> Result<Evaluator> {
        let Parts { mut view, stand_in, program, working_directory, .. } = parts;
        let (folder, options) = (&self.folder.path, self.options);
        let copies = folder::take_copies(&mut view, folder, working_directory);
        let mut tree = view.mounts(folder, folder);
        tree.directory(folder);
        // A mount may hold it, and must not show what the view leaves out.
        tree.hide(folder);
        for name in &copies {
            tree.bind(folder.join(name), Path::new(COPIES).join(name), Access::Owner);
        }
        let ours = Path::new(CODE_DIRECTORY);
        python::add_session(&mut tree);
        for (name, text) in LIBRARY {
            tree.file(ours.join(name), text);
        }
        let mut writable = vec![folder.clone(), working_directory.to_owned()];
        // Tools make the program's name up, and it is no condition.
        let mut files =
            Files::from([(STAND_IN_PATH.into(), stand_in.as_os_str().as_bytes().into())]);
        if options.one_jail {
            tree.bind(&program.file, stand_in, Access::Owner);
            // A compiler writes beside its source.
            writable.extend(Some(self.stand_ins()).filter(|it| stand_in.starts_with(it)));
        } else if let Ok(name) = stand_in.strip_prefix(RUN_FILES) {
            files.insert(name.into(), STAND_IN.1.into());
        } else {
            tree.file(stand_in, STAND_IN.1);
        }
        writable.sort();
        writable.dedup();

        let variables = options.environment.iter();
        let settings = serde_json::to_value(&Settings {
            evaluator: &self.folder.evaluator,
            working_directory,
            function: self.function,
            arguments: self.arguments,
            keywords: &options.keywords,
            shared: &program.modules,
            shared_paths: &program.paths,
            links: &program.names,
            allow_non_finite: self.allow_non_finite,
            allow_in_place: options.allow_in_place,
            ignore_meters: options.ignore_meters,
            separated: !options.one_jail,
            call_timeout_seconds: parts.call_timeout_seconds,
            writable: &writable,
            copied: &copies.iter().map(|it| folder.join(it)).collect::<Vec<_>>(),
            folder_digest: &view.digest,
            variables: variables
                .map(|(name, value)| (name.as_str(), parlatory_record::digest(value.as_bytes())))
                .collect(),
            toolchains: parts.toolchains.iter().map(|it| it.digest.as_str()).collect(),
        });
        let settings = settings.map_err(|error| Error::invalid(folder, error.to_string()))?;
        let (mut code, settings) = (view.code, format!("{settings:#}"));
        code.add_from(SETTINGS, settings.len() as u64, settings.as_bytes()).step(STAGING)?;
        tree.file(ours.join(SETTINGS), settings);

        let mut evaluator = Evaluator {
            arguments: vec![python::add_main(&mut tree, DRIVER)],
            may_start_early: true,
            imports: EvaluatorImports { fixed: &[DRIVER], sources: None },
            run_files: RunFiles { at: RUN_FILES, files },
            reads_source: !options.one_jail,
            tree,
            writable,
            toolchains: parts.toolchains,
            runs_program: options.one_jail,
            environment: options.environment.clone(),
            private: options.mounts.iter().chain([folder]).flat_map(fs::canonicalize).collect(),
            task_digest: view.digest,
            digest: parlatory_record::digest(&code.index()),
            code,
            hidden_candidates: view.candidates,
            how_to_trust: "name it with --share",
            ..Evaluator::default()
        };
        evaluator.preload_imports_of(folder, &self.folder.evaluator);
        Ok(evaluator)
    }

    /// Where the evaluator finds a program that is not in its own folder.
    pub(super) fn stand_ins(&self) -> PathBuf {
        let top = if self.options.one_jail { "/" } else { RUN_FILES };
        Path::new(top).join("stand-in")
    }
}
