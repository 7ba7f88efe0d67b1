//! A bundle that is to be run, and the results of its run.

use parlatory_audit::StoredRun;
use parlatory_broker::FaultKind;
use parlatory_evaluator::job::{BundleFindings, JobReport, REPORT_FILE};
use parlatory_evaluator::{Check, CheckName, EvidenceRecord};
use parlatory_evaluator_base::Bundle;
use parlatory_record::{Kind, Record};
use parlatory_store::ResultFile;
use serde::{Deserialize, Serialize};

/// A bundle, and what the store's record calls it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Submission {
    pub label: String,
    pub bundle: Bundle,
}

#[derive(Clone)]
pub struct KernelRun {
    pub run_id: String,
    pub findings: BundleFindings,
    pub faults: Vec<FaultKind>,
}

impl KernelRun {
    pub(crate) fn of(bundle: &Bundle, record: Record, results: &[ResultFile]) -> Self {
        let findings = findings_in(results).unwrap_or_else(|| {
            let check =
                Check::new(CheckName::Run, false, record.reason.clone().unwrap_or_default());
            EvidenceRecord::new(Some(bundle), check).into()
        });
        Self::new(record, findings)
    }

    pub(crate) fn new(record: Record, mut findings: BundleFindings) -> Self {
        if let Some(evaluation) = &mut findings.evaluation {
            evaluation.metadata.run_id = Some(record.run_id.clone());
        }
        Self {
            run_id: record.run_id,
            findings,
            faults: record.faults.iter().map(|fault| fault.kind).collect(),
        }
    }
}

/// Whether a recorded run's evaluator was this one.
pub(crate) fn is_kernel_run(run: &StoredRun) -> bool {
    run.record.kind() == Kind::Kernel && run.record.task.starts_with("kernel:")
}

pub(crate) fn report(files: &[ResultFile]) -> serde_json::Result<JobReport> {
    serde_json::from_slice(bytes_of(files, REPORT_FILE))
}

/// `None` unless the evaluator finished its job.
pub(crate) fn findings_in(files: &[ResultFile]) -> Option<BundleFindings> {
    match report(files) {
        Ok(JobReport::Finished { findings, .. }) => Some(*findings),
        _ => None,
    }
}

/// Empty if the run left no such file.
pub(crate) fn bytes_of<'a>(files: &'a [ResultFile], name: &str) -> &'a [u8] {
    let file = files.iter().find(|file| file.path == name);
    file.map_or(&[], |file| &file.bytes)
}
