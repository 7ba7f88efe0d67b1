//! Runs any [`SlurmBatch`] as a job array.

use parlatory_common::Result;
use parlatory_runner::batch::{Done, Executor, Finish};

use crate::watcher::{ArrayWatcher, BatchItem};
use crate::{Notice, Notify, SlurmBatch, SlurmOptions};

pub struct SlurmExecutor<'a> {
    pub options: &'a SlurmOptions,
    pub notify: Box<Notify<'a>>,
}

impl<B: SlurmBatch> Executor<B> for SlurmExecutor<'_> {
    fn execute(&self, batch: &B, resume: bool, finish: &mut Finish<'_, B::Output>) -> Result<()> {
        let mut stops_after =
            |index, result, resumed| finish(Done { index, result, resumed }).is_break();
        let mut items = Vec::new();
        let mut earlier = Vec::new();
        for index in 0..batch.count() {
            let look_up = || {
                if resume { batch.earlier(index) } else { Ok(None) }
            };
            match batch.item(index).and_then(|item| Ok((item, look_up()?))) {
                Ok((item, output)) => {
                    items.push(BatchItem { index, item, has_result: output.is_some() });
                    earlier.extend(output.map(|output| (index, output)));
                }
                Err(error) => {
                    if stops_after(index, Err(error), false) {
                        return Ok(());
                    }
                }
            }
        }

        let spec = batch.spec();
        let python = (&spec.interpreter.digest, &spec.interpreter.packages_digest());
        let mut watcher = ArrayWatcher::new(spec.runner, &*self.notify)?;
        if resume {
            watcher.pick_up(&items)?;
        }
        watcher.submit(self.options, spec, items)?;
        for (index, output) in earlier {
            if !watcher.awaits(index) && stops_after(index, Ok(output), true) {
                return Ok(());
            }
        }

        let mut has_warned = false;
        while let Some((index, run)) = watcher.any()? {
            let digests = run.as_ref().map(|it| &it.record.digests);
            if !has_warned && digests.is_ok_and(|it| (&it.interpreter, &it.packages) != python) {
                has_warned = true;
                (self.notify)(Notice::OtherPython);
            }
            if stops_after(index, run.and_then(|run| batch.output(index, run)), false) {
                return Ok(());
            }
        }
        watcher.remove_finished_arrays();
        Ok(())
    }
}
