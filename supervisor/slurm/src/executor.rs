//! Runs any [`SlurmBatch`] as a job array.

use parlatory_common::Result;
use parlatory_runner::batch::{Done, Executor, Finish};

use crate::spread::{Queued, Spread};
use crate::{Notice, Notify, Slurm, SlurmBatch};

pub struct SlurmExecutor<'a> {
    pub options: &'a Slurm,
    pub notify: Box<Notify<'a>>,
}

impl<B: SlurmBatch> Executor<B> for SlurmExecutor<'_> {
    fn execute(&self, batch: &B, resume: bool, finish: &mut Finish<'_, B::Output>) -> Result<()> {
        let mut stops_after = |index, result, resumed| {
            finish(Done {
                index,
                result,
                resumed,
            })
            .is_break()
        };
        let mut items = Vec::new();
        let mut earlier = Vec::new();
        for index in 0..batch.count() {
            let look_up = || {
                if resume {
                    batch.earlier(index)
                } else {
                    Ok(None)
                }
            };
            match batch.item(index).and_then(|item| Ok((item, look_up()?))) {
                Ok((item, output)) => {
                    items.push(Queued {
                        index,
                        item,
                        has_result: output.is_some(),
                    });
                    earlier.extend(output.map(|output| (index, output)));
                }
                Err(error) => {
                    if stops_after(index, Err(error), false) {
                        return Ok(());
                    }
                }
            }
        }

        let order = batch.order();
        let python = (
            &order.interpreter.digest,
            &order.interpreter.packages_digest(),
        );
        let mut spread = Spread::new(order.runner, &*self.notify)?;
        if resume {
            spread.pick_up(&items)?;
        }
        spread.submit(self.options, order, items)?;
        for (index, output) in earlier {
            if !spread.brings(index) && stops_after(index, Ok(output), true) {
                return Ok(());
            }
        }

        let mut has_warned = false;
        while let Some((index, run)) = spread.any()? {
            let digests = run.as_ref().map(|it| &it.record.digests);
            if !has_warned && digests.is_ok_and(|it| (&it.interpreter, &it.packages) != python) {
                has_warned = true;
                (self.notify)(Notice::OtherPython);
            }
            if stops_after(index, run.and_then(|run| batch.output(index, run)), false) {
                break;
            }
        }
        Ok(())
    }
}
