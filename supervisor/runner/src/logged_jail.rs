//! One jail together with its output.

use std::os::fd::{AsFd, BorrowedFd};

use parlatory_common::{Result, Step};
use parlatory_jail::{Builder, Cgroups, Ending, Jail, JailOptions, MemoryBound};
use tokio::net::unix::pipe::Receiver;

use crate::log::{Capture, Log};

pub struct LoggedJail {
    pub jail: Jail,
    capture: Option<Capture>,
    /// The end of its output, once it has ended.
    pub last_output: String,
    /// Made at the first wait, since that needs the runtime.
    watch: Option<Receiver>,
}

impl LoggedJail {
    /// Builds a jail, whose worker waits at the gate.
    pub fn build(
        builder: &Builder,
        options: &JailOptions,
        channel: Option<BorrowedFd<'_>>,
        cgroups: Option<&Cgroups>,
        log: &Log,
    ) -> Result<Self> {
        let (capture, output) = log.capture().step("make a pipe for a jail's output")?;
        Ok(Self {
            jail: builder.build(options, output.as_fd(), channel, cgroups)?,
            capture: Some(capture),
            last_output: String::new(),
            watch: None,
        })
    }

    /// Resolves once the jail has ended by itself. It is cancel-safe.
    pub async fn ended(&mut self) -> Result<()> {
        let step = "watch a jail";
        let watch = match &mut self.watch {
            Some(watch) => watch,
            empty => {
                let fd = self.jail.as_fd().try_clone_to_owned().step(step)?;
                // It is never read, so it need be neither a pipe nor non-blocking.
                empty.insert(Receiver::from_owned_fd_unchecked(fd).step(step)?)
            }
        };
        watch.readable().await.step(step)
    }

    /// Kills whatever still runs. It can be called again, with the same result.
    pub fn end(&mut self) -> Result<Ending> {
        let ending = self.jail.end()?;
        if let Some(capture) = self.capture.take() {
            self.last_output = capture.finish();
        }
        Ok(ending)
    }

    /// How it ended, as the rest of a sentence that starts with its role.
    pub fn describe_end(&self, ending: &Ending) -> String {
        let enforced = self.jail.enforced();
        let mib = |bytes: u64| bytes.div_ceil(1 << 20);
        let mut text = if !ending.out_of_memory {
            ending.exit.to_string()
        } else {
            format!(
                "ran out of memory: its limit is {} MiB{}, and its peak was {} MiB",
                mib(enforced.memory_bytes),
                match enforced.memory_bound {
                    MemoryBound::BestEffort => " (best effort)",
                    _ => "",
                },
                mib(ending.peak_memory_bytes),
            )
        };
        if ending.out_of_processes == Some(true) {
            let limit = enforced.processes;
            text += &format!(", after reaching its limit of {limit} processes and threads");
        }
        text
    }
}
