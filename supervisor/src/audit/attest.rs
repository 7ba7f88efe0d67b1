//! `parlatory audit attest`

use std::path::Path;

use parlatory_audit::PREDICATE_TYPE;
use parlatory_common::Error;
use parlatory_record::Kind;
use serde_json::json;

use super::{key, output};
use crate::exit::{Result, Status};
use crate::options::Common;
use crate::{report, text};

const ENVELOPE: (&str, &[u8]) = ("an attestation", br#"{"payloadType""#);

pub fn main(name: &str, path: &Path, common: &Common) -> Result {
    let run = super::open_run(name, common)?;
    // An entrypoint may be our adapter, which is the same for every program.
    let subject = match run.record.kind() {
        Kind::Wrap => parlatory_wrap::program_file(&run.header.entrypoint),
        Kind::Kernel => parlatory_kernels::BUNDLE_SOURCE,
        _ => &run.header.entrypoint,
    };
    let (envelope, key) = match run.attest(subject, &key::own(common)?, &common.signers()?) {
        Err(damage @ Error::Damaged(_)) => {
            text::print_stderr(format_args!(
                "error: cannot attest a run that fails verification: {damage}"
            ));
            return Ok(Status::Failed);
        }
        attested => attested?,
    };
    output::save(path, ENVELOPE, |out| writeln!(out, "{envelope}"))?;
    let path = path.display().to_string();
    let id = &run.record.run_id;
    if common.json {
        text::print_json(&json!({
            "attestation": path,
            "run_id": id,
            "predicate_type": PREDICATE_TYPE,
            "signer": key.to_string(),
        }))?;
    } else {
        report::print_facts(vec![
            ("wrote", path),
            ("score", format!("{}, of run {id}", report::score(&run.record))),
            ("type", PREDICATE_TYPE.into()),
            ("signer", key.to_string()),
        ])?;
    }
    Ok(Status::Completed)
}
