//! Takes the fingerprint of one plane of a task.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use parlatory_common::Result;
use parlatory_record::{Fingerprint, Mode, Plane};
use parlatory_runner::view::View;

use super::{Task, public_artifacts};

impl Task {
    /// `view` is the plane's, and `bundle` is the directory of the public artifacts, if they count.
    pub(crate) fn fingerprint(
        &self,
        plane: Plane,
        view: &View,
        bundle: Option<&Path>,
    ) -> Result<Fingerprint> {
        // Loading has checked these hashes. The contract has them even where the files are withheld.
        let resources: BTreeMap<_, _> = self.contract.resources(plane).collect();
        let resets = self.contract.plane(plane).resets(Mode::Production);
        let seeds: BTreeSet<_> = resets.iter().map(ToString::to_string).collect();
        let bundle =
            bundle.map(|bundle| public_artifacts::digest(bundle, &self.hash_cache)).transpose()?;
        let data = serde_json::to_vec(&(&resources, &seeds, &bundle)).expect("they are plain text");
        let statement = self.contract.statement_sha256.as_deref();
        Ok(Fingerprint {
            evaluator: view.code_digest.clone(),
            data: parlatory_record::digest(&data),
            seeds_only: resources.is_empty() && bundle.is_none(),
            statement: format!("sha256:{}", statement.unwrap_or_default()),
            directory: self.dir.display().to_string(),
        })
    }
}
