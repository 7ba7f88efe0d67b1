//! Setup that is shared by the commands that run kernels.

use std::path::{Path, PathBuf};

use parlatory_benchmarks::{Protocol, Split, Suite};
use parlatory_kernels::selection::ChoiceStore;
use parlatory_kernels::{Archive, KERNEL_COMPUTE, KernelRunner, KernelStore, Scorer, Submission};
use parlatory_runner::Host;

use super::inputs::ProtocolFlags;
use crate::exit::Result;
use crate::options::Common;
use crate::{progress, text};

/// One split of one protocol, and where its train results are.
pub struct Session<'a> {
    flags: &'a ProtocolFlags,
    pub split: Split,
    /// On a held-out split, `--episodes-per-family` applies only to this protocol.
    pub scored_on: Protocol,
    pub on_train: Protocol,
    pub kernel_store: KernelStore,
    pub choices: ChoiceStore,
    pub archive: PathBuf,
    is_archive_named: bool,
}

impl<'a> Session<'a> {
    pub fn open(
        flags: &'a ProtocolFlags,
        archive: Option<&Path>,
        split: Split,
        common: &Common,
    ) -> Result<Self> {
        let plain = flags.before_episode_count()?.expect("clap requires a benchmark or data");
        let scored_on = flags.with_episode_count(&plain)?;
        let on_train = match split {
            Split::Train => scored_on.clone(),
            _ => plain,
        };
        let store = common.store_path()?;
        let kernel_store = KernelStore::in_store(&store);
        let [usual, counted] = [&on_train, &scored_on].map(|it| kernel_store.archive(it));
        if archive.is_none() && counted != usual && counted.exists() {
            text::print_stderr(format_args!(
                "warning: here --episodes-per-family sizes the {split} split alone, so the kernels \
                 that were scored with it on train are left out.\n\
                 To take them, put episodes_per_family in --options, or add --archive {}",
                text::escaped(counted.display())
            ));
        }
        Ok(Self {
            archive: archive.map_or(usual, Path::to_owned),
            is_archive_named: archive.is_some(),
            choices: ChoiceStore::in_store(&store),
            flags,
            split,
            scored_on,
            on_train,
            kernel_store,
        })
    }

    /// Also returns how many runs to make at once.
    pub fn kernel_runner(&self, host: Host, common: &Common) -> Result<(KernelRunner, usize)> {
        let jobs = common.jobs(&host, KERNEL_COMPUTE, None)?;
        let private = self.flags.private_files().chain([self.archive.as_path()]);
        Ok((kernel_runner(common, host, Some(&self.on_train), private)?, jobs))
    }

    pub fn scorer(&'a self, kernel_runner: &'a KernelRunner, suite: Suite) -> Result<Scorer<'a>> {
        Ok(Scorer::new(kernel_runner, &self.kernel_store, &self.on_train, suite, &self.archive)?)
    }

    /// Where anyone can work the targets out, has `scorer` try the store's secret episodes too.
    pub fn guard_against_answers(&self, scorer: &mut Scorer<'_>) -> Result<()> {
        if self.on_train.has_public_seeds() {
            scorer.check_on_secret_episodes(self.choices.secret()?)?;
        }
        Ok(())
    }

    /// The archive's accepted candidates. It says so if there are none.
    pub fn discoveries(&self) -> Result<Vec<Submission>> {
        let must_exist = self.is_archive_named && self.split != Split::Train;
        let discoveries = if self.archive.exists() || must_exist {
            Archive::open(&self.archive)?.discoveries()?
        } else {
            Vec::new()
        };
        if discoveries.is_empty() {
            let archive = text::escaped(self.archive.display());
            text::print_stderr(format_args!(
                "Only the baselines are scored: {archive} has no accepted candidate.\n\
                 An edited manifest, other options or another key have an archive of their own, \
                 which --archive can name."
            ));
        }
        Ok(discoveries)
    }
}

/// No jail can reach the `private` files, or those that the protocol was read from.
pub fn kernel_runner<'a>(
    common: &Common,
    host: Host,
    protocol: Option<&'a Protocol>,
    private: impl Iterator<Item = &'a Path>,
) -> Result<KernelRunner> {
    let interpreter = common.interpreter(None)?;
    Ok(KernelRunner::new(
        common.runner(host)?,
        interpreter,
        private.chain(protocol.and_then(Protocol::private_path)),
    ))
}

/// A progress callback, whose bar is removed when it is dropped.
pub fn progress(work: &'static str, common: &Common) -> impl Fn(usize, usize) + Sync + use<> {
    let bar = progress::bar(work, 0, common);
    move |done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    }
}
