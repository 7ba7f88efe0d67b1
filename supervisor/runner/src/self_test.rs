//! Finds out what a host can enforce, by building a candidate's jail and calling into it.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::time::Duration;

use parlatory_common::{Error, Result, Step};
use parlatory_jail::{Builder, Enforced};
use parlatory_record::Compute;
use parlatory_runtime::{CandidateRuntime, Interpreter, PythonRuntime};

use crate::gpu::Gpus;
use crate::host::Host;
use crate::jail_specs::RoleJail;
use crate::log::Log;
use crate::logged_jail::LoggedJail;

const ENTRYPOINT: &str = "/program/src/program.py";
const PROGRAM: &str = "def handle(request):\n    return request\n";
const COMPUTE: Compute = Compute {
    evaluator_gpus: 0,
    candidate_gpus: 0,
    cpu_cores: 1,
    memory_gb: 1,
    wall_clock_seconds: 120,
    max_calls: 1,
};

impl Host {
    /// What is in force on a full jail in which Python has answered a call.
    pub fn self_test(&self, interpreter: &Interpreter) -> Result<Enforced> {
        let role = &self.policy.candidate;
        let mut candidate = RoleJail::new(self, &self.policy, role, "candidate", COMPUTE);
        let runtime = PythonRuntime::new(interpreter);
        runtime.install(&mut candidate.jail, &[]);
        candidate.jail.tree.file(ENTRYPOINT, PROGRAM);
        let builder = Builder::spawn(candidate.finish(&[], &Gpus::default())?.0)?;
        builder.ready()?;

        let step = "call Python in a jail";
        let log = Log::new(File::open("/dev/null").step(step)?, role, None);
        let mut jailed = LoggedJail::build(&builder, None, self.cgroups()?.as_deref(), &log)?;
        let worker = runtime
            .invocation(Path::new(ENTRYPOINT), &role.limits(COMPUTE))
            .worker
            .expect("Python has one");
        let (mut channel, _buffer) = jailed.release_worker(&worker)?;

        let mut reply = String::new();
        _ = channel
            .set_read_timeout(Some(Duration::from_secs(COMPUTE.wall_clock_seconds)))
            .and_then(|()| channel.write_all(b"{\"id\":0,\"request\":0}\n"))
            .and_then(|()| BufReader::new(&channel).read_line(&mut reply));
        let ending = jailed.end()?;
        if reply != "{\"id\":0,\"result\":0}\n" {
            let cause = format!("it {}: {}", jailed.describe_end(&ending), jailed.last_output);
            return Err(Error::host(step, cause));
        }
        Ok(jailed.jail.enforced().clone())
    }
}
