//! Stops runs from another thread.

use parlatory_common::{Result, Step, signals};
use tokio::net::UnixStream;
use tokio::sync::watch;

/// Ends the runs that were given a clone of it. A signal to the process ends every run.
#[derive(Clone, Default)]
pub struct Cancel(watch::Sender<bool>);

impl Cancel {
    /// The runs kill their jails, and are recorded as interrupted.
    pub fn cancel(&self) {
        self.0.send_replace(true);
    }

    /// Why the runs must stop, if they must.
    pub(crate) fn reason(&self) -> Option<String> {
        let signal =
            signals::received().map(|name| format!("the supervisor was stopped by {name}"));
        signal.or_else(|| self.0.borrow().then(|| "the run was cancelled".into()))
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.reason().is_some()
    }

    /// Resolves once they must. Call it inside the broker's runtime.
    pub(crate) fn cancelled(&self) -> Result<impl Future<Output = ()> + use<>> {
        let signal = signals::catch()?.try_clone().and_then(UnixStream::from_std);
        let signal = signal.step("watch for signals")?;
        let mut flag = self.0.subscribe();
        Ok(async move {
            tokio::select! {
                _ = signal.readable() => {}
                _ = flag.wait_for(|&is_cancelled| is_cancelled) => {}
            }
        })
    }
}
