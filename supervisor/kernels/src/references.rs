//! The kernels that a candidate's novelty is measured against.

use parlatory_benchmarks::Protocol;
use parlatory_evaluator::novelty::{self, Fingerprint, Reference};
use parlatory_evaluator::record::Novelty;
use parlatory_evaluator_base::Bundle;

use crate::{Archive, KernelRunner, KernelStore, Result};

/// The standard kernels, and the archive's accepted discoveries.
pub struct References<'a> {
    kernel_store: &'a KernelStore,
    dimensions: &'a [usize],
    known: Vec<Reference>,
}

impl<'a> References<'a> {
    /// A discovery that this store has never probed, as in an archive from Kernaut, is run once.
    pub fn gather(
        kernel_runner: &KernelRunner,
        kernel_store: &'a KernelStore,
        protocol: &'a Protocol,
        archive: &Archive,
    ) -> Result<Self> {
        let dimensions = protocol.novelty_dimensions();
        let mut references =
            Self { kernel_store, dimensions, known: novelty::standard_references(dimensions) };
        for submission in archive.discoveries()? {
            let bundle = &submission.bundle;
            match kernel_store.fingerprint(dimensions, &bundle.candidate_id()).read() {
                Some(fingerprint) => references.known.push(reference(bundle, fingerprint)),
                None => {
                    tracing::debug!(id = bundle.candidate_id(), "probing an archived kernel");
                    let trials = protocol.verification();
                    let probed = kernel_runner.verify(&submission, trials, dimensions)?;
                    references.add(bundle, probed.findings.fingerprint)?;
                }
            }
        }
        Ok(references)
    }

    pub fn add(&mut self, bundle: &Bundle, fingerprint: Option<Fingerprint>) -> Result<()> {
        let id = bundle.candidate_id();
        self.kernel_store.fingerprint(self.dimensions, &id).write(&fingerprint)?;
        self.known.retain(|other| other.candidate_id != id);
        self.known.push(reference(bundle, fingerprint));
        Ok(())
    }

    /// A candidate that is scored again is not compared with itself.
    pub fn novelty(&self, candidate_id: &str, fingerprint: Option<&Fingerprint>) -> Novelty {
        let others = self.known.iter().filter(|other| other.candidate_id != candidate_id);
        Novelty::of(fingerprint, others)
    }
}

fn reference(bundle: &Bundle, fingerprint: Option<Fingerprint>) -> Reference {
    Reference { candidate_id: bundle.candidate_id(), name: bundle.name.clone(), fingerprint }
}
