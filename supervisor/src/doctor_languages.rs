//! What `parlatory doctor` says of the languages beside Python.

use std::io;

use parlatory_common::Error;
use parlatory_record::Policy;
use parlatory_runner::{BuildSpec, Cancel, Inputs, find_toolchain};
use parlatory_runtime::Toolchain;
use serde::Serialize;

use crate::exit::{Result, Status};
use crate::options::Common;
use crate::table::Table;
use crate::text;

#[derive(Serialize)]
struct Finding {
    language: String,
    /// `missing`, `found`, or once it has been tried `works` or `broken`.
    status: &'static str,
    detail: String,
}

impl Finding {
    fn of(language: &str, found: &Result<Toolchain, Error>) -> Self {
        let (status, detail) = match found {
            Ok(it) => ("found", format!("{} ({})", it.version, it.executable.display())),
            Err(Error::Host { cause, .. }) => ("missing", cause.clone()),
            Err(error) => ("missing", error.to_string()),
        };
        Self { language: language.into(), status, detail }
    }
}

/// Says which toolchains there are, without trying them.
pub fn list(policy: &Policy) -> io::Result<()> {
    let find = |(language, _)| Finding::of(language, &find_toolchain(policy, language, None));
    print(&policy.languages().iter().map(find).collect::<Vec<_>>())
}

/// `doctor --languages`. A toolchain that is missing is no failure, and one that is broken is.
pub fn main(common: &Common) -> Result {
    let runner = common.runner(common.host()?)?;
    let (policy, store) = (runner.policy(), runner.store());
    let inputs = &Inputs::survey(store, policy, None, None, &[]);
    let mut findings = Vec::new();
    for (language, _) in policy.languages().iter() {
        let found = find_toolchain(policy, language, Some(store));
        let mut finding = Finding::of(language, &found);
        if let Ok(toolchain) = &found {
            let spec =
                BuildSpec { toolchain, policy, inputs, hidden: &[], cancel: &Cancel::default() };
            match runner.check_toolchain(&spec) {
                Ok(()) => finding.status = "works",
                Err(error @ Error::Host { .. }) => {
                    (finding.status, finding.detail) = ("broken", error.to_string());
                }
                Err(error) => return Err(error.into()),
            }
        }
        findings.push(finding);
    }
    let shown =
        if common.json { findings.iter().try_for_each(text::print_json) } else { print(&findings) };
    let is_broken = findings.iter().any(|it| it.status == "broken");
    if is_broken { Status::Host } else { Status::Completed }.with_output(shown)
}

fn print(findings: &[Finding]) -> io::Result<()> {
    let mut rows = Vec::new();
    for Finding { language, status, detail } in findings {
        let mut labels = [language.clone(), status.to_string()];
        for line in detail.lines() {
            rows.push([&std::mem::take(&mut labels)[..], &[line.into()]].concat());
        }
    }
    Table::print(&["language", "toolchain", ""], &rows)
}
