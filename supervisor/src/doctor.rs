//! `parlatory doctor`

use std::io::{self, Write};

use clap::Args;
use parlatory_common::Error;
use parlatory_jail::{Enforced, Layer, MemoryBound, Need};
use parlatory_runner::Host;
use parlatory_runtime::Interpreter;
use serde::Serialize;

use crate::exit::{Result, Status};
use crate::options::Common;
use crate::table::Table;
use crate::{advice, doctor_languages, report, text};

#[derive(Args)]
pub struct Arguments {
    /// Build and run a small program in each language that this host has
    #[arg(long)]
    languages: bool,
}

/// One line of the report.
#[derive(Serialize)]
struct Diagnosis {
    layer: &'static str,
    /// `enforced`, `missing`, `off` (by the policy) or `untested` (no jail could be built).
    status: &'static str,
    /// Whether runs are refused without it.
    required: bool,
    detail: String,
    remedy: Option<String>,
}

impl Diagnosis {
    fn enforced(layer: &'static str, detail: impl ToString) -> Self {
        Self { layer, status: "enforced", required: true, detail: detail.to_string(), remedy: None }
    }

    fn missing(layer: &'static str, error: &Error) -> Self {
        let remedy = match error {
            Error::Jail(error) => Some(advice::after(error)),
            _ => None,
        };
        Self { status: "missing", remedy, ..Self::enforced(layer, error) }
    }

    fn other(layer: &'static str, status: &'static str, detail: &str) -> Self {
        Self { status, ..Self::enforced(layer, detail) }
    }

    fn needed(self, need: Need) -> Self {
        if need != Need::Off {
            return Self { required: need == Need::Required, ..self };
        }
        let detail = match self.layer {
            "memory" => "the policy turns the cgroup off, so the limit is best effort",
            _ => "the policy turns it off",
        };
        Self { required: false, ..Self::other(self.layer, "off", detail) }
    }
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    if arguments.languages {
        return doctor_languages::main(common);
    }
    let mut host = common.host()?;
    let interpreter = common.interpreter(None)?;
    let diagnoses = examine(&mut host, &interpreter);
    let can_run = diagnoses.iter().all(|it| !it.required || it.status == "enforced");
    if common.json {
        diagnoses.iter().try_for_each(text::print_json)?;
    } else {
        print(&diagnoses, &host, &interpreter, can_run)?;
    }
    Ok(if can_run { Status::Completed } else { Status::Host })
}

/// Tries a jail with every layer, and then without each one that fails, to learn about the rest.
fn examine(host: &mut Host, interpreter: &Interpreter) -> Vec<Diagnosis> {
    let asked = host.policy().layers;
    let insist = |need| {
        if need == Need::Off { need } else { Need::Required }
    };
    let layers = host.layers_mut();
    (layers.landlock, layers.seccomp, layers.cgroup) =
        (insist(asked.landlock), insist(asked.seccomp), insist(asked.cgroup));

    let mut failures = Vec::new();
    let jail = loop {
        let error = match host.self_test(interpreter) {
            Ok(enforced) => break Some(enforced),
            Err(error) => error,
        };
        let name = failed_layer(&error);
        failures.push((name, error));
        let layers = host.layers_mut();
        *match name {
            "landlock" if layers.landlock != Need::Off => &mut layers.landlock,
            "seccomp" if layers.seccomp != Need::Off => &mut layers.seccomp,
            "memory" if layers.cgroup != Need::Off => &mut layers.cgroup,
            _ => break None,
        } = Need::Off;
    };

    let needs = [
        ("namespaces", Need::Required),
        ("mounts", Need::Required),
        ("privileges", Need::Required),
        ("landlock", asked.landlock),
        ("seccomp", asked.seccomp),
        ("memory", asked.cgroup),
        ("cpu", if asked.cgroup == Need::Off { Need::Off } else { Need::Optional }),
        ("processes", Need::Required),
    ];
    let find = |layer| match (failures.iter().find(|(name, _)| *name == layer), &jail) {
        (Some((_, error)), _) => Diagnosis::missing(layer, error),
        (None, Some(jail)) => read_back(layer, jail),
        (None, None) => Diagnosis::other(layer, "untested", "no jail could be built"),
    };
    needs.map(|(layer, need)| find(layer).needed(need)).into()
}

fn failed_layer(error: &Error) -> &'static str {
    let Error::Jail(error) = error else {
        return "processes";
    };
    match error.layer {
        Layer::Namespaces => "namespaces",
        Layer::Mounts | Layer::Proc => "mounts",
        Layer::Privileges => "privileges",
        Layer::Landlock => "landlock",
        Layer::Seccomp => "seccomp",
        Layer::Cgroup => "memory",
        Layer::Process => "processes",
    }
}

fn read_back(layer: &'static str, jail: &Enforced) -> Diagnosis {
    let writable = jail.writable.iter().map(|place| place.path.to_string_lossy());
    let detail = match layer {
        "namespaces" => Some(jail.namespaces.join(", ")),
        "mounts" => Some(format!("read-only except {}", writable.collect::<Vec<_>>().join(", "))),
        "privileges" => Some(format!("uid {}, no capabilities, no new privileges", jail.host_uid)),
        "landlock" => jail.landlock_abi.map(|abi| format!("ABI {abi}")),
        "seccomp" => jail.seccomp.then(|| "an allow-list of system calls".into()),
        "memory" => (jail.memory_bound != MemoryBound::BestEffort).then(|| {
            let swap = if jail.no_swap { "no swap" } else { "swap is not limited" };
            format!("{}, {swap}", report::memory_bound(jail.memory_bound))
        }),
        "cpu" => jail.cpu_cores.map(|_| "a cgroup's quota".into()),
        _ => Some(format!("at most {}, and Python answers a call", jail.processes)),
    };
    match detail {
        Some(detail) => Diagnosis::enforced(layer, detail),
        None => Diagnosis {
            remedy: Some(advice::DELEGATION.into()),
            ..Diagnosis::other(layer, "missing", "no cgroup with this controller is delegated")
        },
    }
}

fn print(
    diagnoses: &[Diagnosis],
    host: &Host,
    interpreter: &Interpreter,
    can_run: bool,
) -> io::Result<()> {
    let row =
        |found: &Diagnosis| vec![found.layer.into(), found.status.into(), found.detail.clone()];
    Table::print(&["layer", "status", ""], &diagnoses.iter().map(row).collect::<Vec<_>>())?;

    let mut out = io::stdout();
    let python = interpreter.record();
    writeln!(out, "\nPython: {} ({})", python.version, text::escaped(python.executable))?;
    let gpus = match host.gpus() {
        Ok((gpus, problems)) => match [gpus, problems].concat() {
            all if all.is_empty() => "none; no NVIDIA device can be opened".into(),
            all => all.join(", "),
        },
        Err(error) => error.to_string(),
    };
    writeln!(out, "GPUs: {}\n", text::escaped(gpus))?;
    doctor_languages::list(host.policy())?;

    let mut remedies: Vec<_> =
        diagnoses.iter().filter_map(|found| Some((found.layer, found.remedy.as_ref()?))).collect();
    remedies.dedup_by_key(|(_, remedy)| *remedy);
    for (layer, remedy) in remedies {
        writeln!(out, "\nFor {layer}:\n{remedy}")?;
    }
    if can_run {
        writeln!(out, "\nThis host can run candidates.")
    } else {
        writeln!(out, "\nThis host cannot run candidates under this policy.")
    }
}
