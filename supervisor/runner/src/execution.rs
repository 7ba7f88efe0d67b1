//! The program as a whole process in a jail of its own: its standard streams, its time and its end.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use parlatory_broker::{
    Cost, Execute, Interact, MAX_RESULT_BYTES, ProcessReport, ProcessStatus, Stopwatch, Until,
};
use parlatory_common::{Error, Result, Step};
use parlatory_jail::Exit;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::clocks::{CandidateClock, Overhead};
use crate::logged_jail::{LoggedJail, readiness, stream};
use crate::output_pipe::OutputPipe;
use crate::workspace::Workspace;

/// How much of standard error is kept, from its start and its end. No amount of it ends a process.
const STDERR_BYTES: usize = 1 << 20;

pub struct Execution {
    /// Until the process has ended and its jail has been taken.
    jailed: Option<LoggedJail>,
    /// Readable once the main process has exited.
    exited: Receiver,
    workspace: Workspace,
    stdin: Option<Sender>,
    unwritten: Bytes,
    stdout: OutputPipe,
    stderr: OutputPipe,
    max_output_bytes: usize,
    clock: Rc<CandidateClock>,
    /// The first is for the evaluator, and errs on the long side. The second is for the limit, and
    /// errs on the short side, since a busy host must not cost a program its verdict.
    watch: Stopwatch,
    limit_watch: Stopwatch,
    /// What is left of its time limit.
    time_left: Option<Duration>,
    /// What it has cost that no call has reported.
    cost: Option<Cost>,
    /// Once it has ended: all of its last report but the output.
    ending: Option<ProcessReport>,
}

impl Execution {
    /// `clock` must have gone on with this jail.
    pub fn start(
        mut jailed: LoggedJail,
        command: &[String],
        request: Execute,
        limit: Option<Duration>,
        clock: Rc<CandidateClock>,
    ) -> Result<Self> {
        let step = "connect a process's standard streams";
        let workspace = Workspace::fill(&jailed.jail, request.files, request.return_files)?;
        let (far_stdin, stdin, unwritten) = if request.interactive {
            let (far, near) = stream().step(step)?;
            (far, Some(Sender::from_owned_fd(near).step(step)?), request.stdin)
        } else {
            (input_file(&request.stdin).step(step)?, None, Bytes::new())
        };
        let (stdout, far_stdout) = OutputPipe::new(request.max_output_bytes, 0).step(step)?;
        let (stderr, far_stderr) =
            OutputPipe::new(STDERR_BYTES / 2, STDERR_BYTES / 2).step(step)?;
        let exited = readiness(jailed.jail.worker()).step(step)?;

        let streams = [(0, far_stdin.as_fd()), (1, far_stdout.as_fd()), (2, far_stderr.as_fd())];
        let watch = Stopwatch::start(clock.clone());
        jailed.jail.release(&[command, &request.args].concat(), &streams)?;
        Ok(Self {
            jailed: Some(jailed),
            exited,
            workspace,
            stdin,
            unwritten,
            stdout,
            stderr,
            max_output_bytes: request.max_output_bytes,
            clock,
            limit_watch: watch.clone(),
            watch,
            time_left: limit,
            cost: None,
            ending: None,
        })
    }

    /// Waits for its end.
    pub async fn finish(&mut self) -> Result<ProcessReport> {
        self.take_turn(Until::Exit, false, None).await
    }

    /// Writes the input that it was started with.
    pub async fn feed(&mut self) -> Result<ProcessReport> {
        self.take_turn(Until::Written, false, None).await
    }

    pub async fn interact(&mut self, turn: Interact) -> Result<ProcessReport> {
        if self.ending.is_none() {
            self.watch.carry_work(true);
            self.limit_watch.carry_work(false);
            self.unwritten = turn.stdin;
        }
        if turn.until == Until::Killed {
            self.end(Some(ProcessStatus::Killed))?;
        }
        self.take_turn(turn.until, turn.close_stdin, turn.wait).await
    }

    /// The result depends on what the process prints, and not on when. So an end is reported only
    /// to a turn that waits for it, or that finds no line left.
    async fn take_turn(
        &mut self,
        until: Until,
        close_stdin: bool,
        wait: Option<Duration>,
    ) -> Result<ProcessReport> {
        if self.ending.is_none() {
            self.pump(until, close_stdin, wait).await?;
        }
        let mut report = ProcessReport::new(ProcessStatus::Running);
        match (until, self.stdout.line_length(), &mut self.ending) {
            (Until::Written, ..) => {}
            (Until::Line, Some(length), _) => report.stdout = self.stdout.take(length),
            (_, _, None) => report.stdout = self.stdout.take_all(),
            (_, _, Some(ending)) => {
                (report.status, report.returncode) = (ending.status, ending.returncode);
                std::mem::swap(&mut report, ending);
                (report.stdout, report.stderr) = (self.stdout.take_all(), self.stderr.take_all());
            }
        }
        Ok(report)
    }

    /// Writes and reads at once, so that no amount in either direction can stall the other.
    async fn pump(
        &mut self,
        until: Until,
        close_stdin: bool,
        wait: Option<Duration>,
    ) -> Result<()> {
        let (watch, limit) = (self.limit_watch.clone(), self.time_left.unwrap_or_default());
        let mut timeout = std::pin::pin!(watch.reach(limit));
        let patience = Stopwatch::start(self.clock.clone());
        let mut waited = std::pin::pin!(patience.reach(wait.unwrap_or_default()));
        let mut has_waited = false;
        loop {
            if self.stdin.is_none() {
                self.unwritten.clear();
            }
            let is_written = self.unwritten.is_empty();
            self.stdin.take_if(|_| is_written && close_stdin);
            if self.stdout.total() > self.max_output_bytes {
                return self.end(Some(ProcessStatus::OutputLimit));
            }
            let is_over = match until {
                Until::Written => true,
                Until::Line => has_waited || self.stdout.line_length().is_some(),
                Until::Exit | Until::Killed => has_waited,
            };
            if is_written && is_over {
                self.cost = Some(self.watch.exact_lap());
                let used = self.limit_watch.lap().wall;
                self.time_left = self.time_left.map(|left| left.saturating_sub(used));
                return Ok(());
            }
            let write = async { self.stdin.as_mut()?.write_buf(&mut self.unwritten).await.ok() };
            tokio::select! {
                biased;
                _ = self.exited.readable() => return self.end(None),
                reached = &mut timeout, if self.time_left.is_some() => {
                    reached.map_err(|starved| Error::host("finish an execution", starved))?;
                    return self.end(Some(ProcessStatus::Timeout));
                }
                written = write, if !is_written => drop(self.stdin.take_if(|_| written.is_none())),
                () = self.stdout.fill() => {}
                _ = &mut waited, if wait.is_some() && !has_waited => has_waited = true,
                () = self.stderr.fill() => {}
            }
        }
    }

    /// Ends the jail, unless that has been done. Without a `cause`, the process has exited.
    pub fn end(&mut self, cause: Option<ProcessStatus>) -> Result<()> {
        let Some(jailed) = self.jailed.as_mut().filter(|_| self.ending.is_none()) else {
            return Ok(());
        };
        let (ended, cost) = self.watch.exact_lap_after(|| {
            let (used, overhead) = (self.limit_watch.lap().wall, Overhead::begin());
            (jailed.end(), used, overhead.end())
        });
        let (ending, used, overhead) = (ended.0?, ended.1, ended.2);
        self.clock.switch(None, overhead);
        self.stdin = None;
        self.stdout.drain();
        self.stderr.drain();

        let is_late = self.time_left.is_some_and(|left| used > left);
        let (status, returncode) = match (cause, ending.exit) {
            _ if ending.out_of_memory => (ProcessStatus::OutOfMemory, None),
            _ if self.stdout.total() > self.max_output_bytes => (ProcessStatus::OutputLimit, None),
            (Some(cause), _) => (cause, None),
            (None, _) if is_late => (ProcessStatus::Timeout, None),
            (None, Exit::Status(status)) => (ProcessStatus::Exited, Some(status)),
            (None, Exit::Signal(signal)) => (ProcessStatus::Signal, Some(-signal)),
        };
        let room = MAX_RESULT_BYTES - self.stdout.kept() - self.stderr.kept();
        let (files, files_left_out) = self.workspace.collect(&jailed.jail, room)?;
        self.ending =
            Some(ProcessReport { returncode, files, files_left_out, ..ProcessReport::new(status) });
        self.cost = Some(Cost { peak_memory_bytes: Some(ending.peak_memory_bytes), ..cost });
        Ok(())
    }

    pub fn take_ended_jail(&mut self) -> Option<LoggedJail> {
        self.jailed.take_if(|_| self.ending.is_some())
    }

    /// What the last call cost, even if it was cancelled.
    pub fn take_cost(&mut self) -> Cost {
        let is_running = self.ending.is_none();
        self.cost.take().or_else(|| is_running.then(|| self.watch.lap())).unwrap_or_default()
    }
}

/// A file and not a pipe, as judges give it: all of it can be read at once, and its size is known.
pub fn input_file(content: &[u8]) -> io::Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(memfd_create("stdin", flags)?);
    file.write_all(content)?;
    file.rewind()?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file.into())
}
