//! The jail in which a toolchain runs. It is a candidate's, with the row's limits.

use std::io::{Read, Seek};
use std::path::Path;
use std::time::Duration;

use parlatory_broker::Stopwatch;
use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Error, Result, Step, signals};
use parlatory_jail::{Access, Builder, Exit, JailSpec, Scratch};
use parlatory_record::policy::{RolePolicy, Space};
use parlatory_record::{Compute, Used};
use parlatory_runtime::CandidateRuntime;
use parlatory_store::Snapshot;
use parlatory_store::builds::BuildOutput;
use parlatory_store::program::is_hidden;
use walkdir::WalkDir;

use super::{BuildError, BuildSpec, Made, relative};
use crate::clocks::CandidateClock;
use crate::gpu::Gpus;
use crate::jail_specs::{PROGRAM, RoleJail};
use crate::log::Log;
use crate::logged_jail::LoggedJail;
use crate::runner::Runner;

const OUTPUT: &str = "/output";
const PREPARED: &str = "/prepared";
const TMP: Space = Space { mib: 1024, inodes: 65_536 };
const MESSAGE_KIB: u32 = 8;
/// Well within what Linux lets a command have.
const MAX_ARGUMENT_BYTES: usize = 100 << 10;
/// No program has a part in these, so their limit only has to end a hang.
const TRUSTED_SECONDS: f64 = 600.0;
/// The role's own figures replace those that count.
const COMPUTE: Compute = Compute {
    evaluator_gpus: 0,
    candidate_gpus: 0,
    cpu_cores: 2,
    memory_gb: 1,
    wall_clock_seconds: 1,
    max_calls: 1,
};

pub struct BuildJail<'a> {
    pub runner: &'a Runner,
    pub spec: &'a BuildSpec<'a>,
}

impl BuildJail<'_> {
    /// Runs the row's `prepare`.
    pub fn prepare(&self) -> Made {
        let toolchain = self.spec.toolchain;
        let mut jail = self.jail()?;
        toolchain.install_script(&mut jail, &toolchain.row.prepare, &[("output", OUTPUT)]);
        self.make(jail, TRUSTED_SECONDS)
    }

    /// Runs the row's `build`, in the entrypoint's directory.
    pub fn build(
        &self,
        source: &Snapshot,
        prepared: Option<&BuildOutput>,
        seconds: Option<f64>,
    ) -> Made {
        let toolchain = self.spec.toolchain;
        let mut jail = self.jail()?;
        jail.tree.bind(source.directory.path(), PROGRAM, Access::Public);
        if let Some(prepared) = prepared {
            jail.tree.bind(prepared.directory.path(), PREPARED, Access::Public);
        }
        let entrypoint = Path::new(PROGRAM).join(&source.entrypoint);
        let script = format!("cd \"${{entrypoint%/*}}\"\n{}", toolchain.row.build);
        let variables = [
            ("output", OUTPUT),
            ("prepared", PREPARED),
            ("entrypoint", &entrypoint.to_string_lossy()),
        ];
        toolchain.install_script(&mut jail, &script, &variables);
        let sources = self.sources(source)?;
        if sources.iter().map(String::len).sum::<usize>() > MAX_ARGUMENT_BYTES {
            let ending = format!("has too many source files: {}", sources.len());
            return Ok(Err(BuildError { ending, output: String::new(), enforced: None }));
        }
        jail.command.extend(sources);
        self.make(jail, seconds.unwrap_or(f64::MAX).min(toolchain.row.build_seconds))
    }

    /// Runs a built example.
    pub fn start(&self, built: &Snapshot) -> Result<Result<(), BuildError>> {
        let mut jail = self.jail()?;
        jail.tree.bind(built.directory.path(), PROGRAM, Access::Public);
        jail.command =
            self.spec.toolchain.command(Path::new(PROGRAM), &built.entrypoint, &jail.limits);
        self.run(jail, TRUSTED_SECONDS, |_| Ok(()))
    }

    /// The files in and beneath the entrypoint's directory that are in its language.
    fn sources(&self, source: &Snapshot) -> Result<Vec<String>> {
        let top = source.directory.path();
        let entrypoint = top.join(&source.entrypoint);
        let directory = entrypoint.parent().unwrap_or(top);
        let mut sources = Vec::new();
        for entry in WalkDir::new(directory).sort_by_file_name() {
            let entry = entry.step("list a program's source files")?;
            let path = entry.path();
            let is_source = entry.file_type().is_file()
                && self.spec.toolchain.row.has_source(path)
                && !is_hidden(&relative(path, directory).to_string_lossy());
            if is_source || path == entrypoint {
                sources.push(Path::new(PROGRAM).join(relative(path, top)).display().to_string());
            }
        }
        Ok(sources)
    }

    fn role(&self) -> RolePolicy {
        RolePolicy {
            memory_mib: Some(self.spec.toolchain.row.build_memory_mib),
            cpu_cores: None,
            tmp: TMP,
            log_kib: MESSAGE_KIB,
            ..self.spec.policy.candidate.clone()
        }
    }

    fn jail(&self) -> Result<JailSpec> {
        let BuildSpec { toolchain, policy, inputs, hidden, .. } = *self.spec;
        let mut hidden = [hidden, &self.runner.own_paths(), &inputs.hidden.candidate].concat();
        hidden.extend(std::env::current_exe());
        let role = self.role();
        let mut jail = RoleJail::new(self.runner.host(), policy, &role, "build", COMPUTE);
        toolchain.install(&mut jail.jail, &hidden);
        Ok(jail.finish(&hidden, &Gpus::default())?.0)
    }

    fn make(&self, mut jail: JailSpec, seconds: f64) -> Made {
        let bytes = u64::from(self.spec.toolchain.row.build_output_mib) << 20;
        jail.scratch.push(Scratch { path: OUTPUT.into(), bytes, inodes: TMP.inodes.into() });
        // A compiler that recurses without end should stop soon.
        jail.stack_bytes = None;
        self.run(jail, seconds, |jailed| {
            let directory = jailed.jail.scratch(Path::new(OUTPUT)).expect("it was just added");
            let tree = SafeDir::open_at(directory, Path::new("."), Path::new(OUTPUT))?;
            BuildOutput::collect(&tree, bytes, self.runner.session().path())
        })
    }

    /// Runs the jail's command. If that succeeds, `collect` reads what it left.
    fn run<T>(
        &self,
        jail: JailSpec,
        seconds: f64,
        collect: impl FnOnce(&LoggedJail) -> Result<T>,
    ) -> Result<Result<T, BuildError>> {
        let step = "keep a build's messages";
        let mut file = tempfile::tempfile_in(self.runner.session().path()).step(step)?;
        let log = Log::new(file.try_clone().step(step)?, &self.role(), None);
        let builder = Builder::spawn(jail)?;
        builder.ready()?;
        let cgroups = self.runner.host().cgroups()?;
        let mut jailed = LoggedJail::build(&builder, None, cgroups.as_deref(), &log)?;
        let is_in_time = self.wait(&mut jailed, Duration::from_secs_f64(seconds))?;
        let ended = jailed.end()?;
        let ending = if !is_in_time {
            format!("{} of {seconds} s", BuildError::TIMED_OUT)
        } else if ended.out_of_memory || ended.exit != Exit::Status(0) {
            jailed.describe_end(&ended)
        } else {
            match collect(&jailed) {
                Err(Error::Invalid(invalid)) => {
                    format!("left output that cannot be kept: {invalid}")
                }
                collected => return collected.map(Ok),
            }
        };
        log.finish(&mut Used::default());
        let mut output = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut output)).step(step)?;
        Ok(Err(BuildError {
            ending,
            output: String::from_utf8_lossy(&output).trim_end().to_owned(),
            enforced: Some(Box::new(jailed.jail.enforced().clone())),
        }))
    }

    /// Releases the jail, and says whether it ended within `limit`, leaving out the host's delays.
    fn wait(&self, jailed: &mut LoggedJail, limit: Duration) -> Result<bool> {
        signals::catch()?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().step("time a build")?.block_on(async {
            let cancelled = self.spec.cancel.cancelled()?;
            let clock = CandidateClock::new(false);
            clock.switch(Some(jailed.jail.meter()), Duration::ZERO);
            jailed.jail.release(&[], &[])?;
            let watch = Stopwatch::start(clock);
            tokio::select! {
                biased;
                () = cancelled => Err(Error::Interrupted),
                ended = jailed.ended() => ended.map(|()| true),
                reached = watch.reach(limit) => reached.map(|()| false).step("finish a build"),
            }
        })
    }
}
