//! What a jail may see, call and use: the embedded files of `policies/`, and a user's changes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use parlatory_broker::OnFault;
use parlatory_jail::{Limits, Need};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::compute::Compute;
use crate::languages::{Language, LanguageChanges, Languages};
use crate::run::RunLimits;

pub const DEFAULTS: &str = include_str!("../../../policies/default.toml");
pub const VIEW: &str = include_str!("../../../policies/view.toml");
pub const SECCOMP: &str = include_str!("../../../policies/seccomp.toml");
pub const SNAPSHOT: &str = include_str!("../../../policies/snapshot.toml");
pub const SECRETS: &str = include_str!("../../../policies/secrets.toml");
pub const KEYS: &str = include_str!("../../../policies/keys.toml");
pub const PRELOAD: &str = include_str!("../../../policies/preload.toml");

/// The names in all the groups of [`SNAPSHOT`], [`SECRETS`] or [`PRELOAD`].
pub fn names(table: &str) -> Vec<String> {
    #[derive(Deserialize)]
    struct Table {
        group: Vec<Names>,
    }
    #[derive(Deserialize)]
    struct Names {
        names: Vec<String>,
    }
    let table: Table = toml::from_str(table).expect("the embedded table is valid");
    table.group.into_iter().flat_map(|it| it.names).collect()
}

/// A parlatory policy. Every key is optional, and replaces the default of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// The version of this format.
    #[schemars(range(min = 1, max = 1))]
    pub schema_version: u32,
    pub on_fault: OnFault,
    /// The limit on a whole run, in place of the contract's.
    #[schemars(range(min = 0.001, max = 1e9))]
    pub wall_clock_seconds: Option<f64>,
    /// How long a candidate has to load its program and answer a reset.
    #[schemars(range(min = 0.001, max = 1e9))]
    pub reset_timeout_seconds: Option<f64>,
    /// How long a candidate has for a call that the evaluator does not time.
    #[schemars(range(min = 0.001, max = 1e9))]
    pub call_timeout_seconds: Option<f64>,
    /// The modules that the fork server imports, in place of those that the program is seen to.
    pub preload: Option<Vec<String>>,
    /// Packages that the fork server may import for a program, beside the known libraries.
    #[serde(default)]
    pub preloadable: Vec<String>,
    /// The directory that holds the driver's `dev/nvidia*` and `proc/driver/nvidia`.
    pub nvidia_root: PathBuf,
    /// The absolute path of the Ed25519 key that signs runs, in place of the store's own.
    pub signing_key: Option<PathBuf>,
    pub layers: Layers,
    pub payloads: Payloads,
    pub evaluator: RolePolicy,
    pub candidate: RolePolicy,
    /// Rows to add to the table of languages, or to change there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Language>")]
    pub languages: BTreeMap<String, LanguageChanges>,
}

/// The layers that a policy can waive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Layers {
    pub landlock: Need,
    pub seccomp: Need,
    pub cgroup: Need,
}

/// How much of the requests and replies of search runs the store keeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Payloads {
    /// For each run.
    pub run_mib: u32,
    /// For all runs together.
    pub store_mib: u32,
}

/// What one role's jails may see and use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RolePolicy {
    /// In place of the contract's `memory_gb`.
    #[schemars(range(min = 16))]
    pub memory_mib: Option<u32>,
    /// In place of the contract's `cpu_cores`.
    #[schemars(range(min = 0.01, max = 1e6))]
    pub cpu_cores: Option<f64>,
    /// Processes and threads together.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub processes: u32,
    /// Descriptors, for each process.
    #[schemars(range(min = 32))]
    pub open_files: u32,
    /// How much of its output is kept for a run.
    pub log_kib: u32,
    /// The uid and gid of its jails on the host, when root starts them.
    #[schemars(range(min = 1, max = 4_294_967_294u32))]
    pub host_uid: u32,
    /// Absolute host paths, shown read-only under their own names.
    pub mounts: Vec<PathBuf>,
    /// Variables to add or replace. The store keeps their values.
    pub environment: BTreeMap<String, String>,
    /// Whether each jail has a loopback interface of its own.
    #[serde(default = "crate::run::yes")]
    pub loopback: bool,
    /// The size of `/tmp`, and that of `/workspace`.
    pub tmp: Space,
    /// The size of `/dev/shm`.
    pub shm: Space,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Space {
    // To a tmpfs, 0 means no limit.
    #[schemars(range(min = 1))]
    pub mib: u32,
    #[schemars(range(min = 16))]
    pub inodes: u32,
}

impl Default for Policy {
    fn default() -> Self {
        toml::from_str(DEFAULTS).expect("the default policy is valid")
    }
}

impl RolePolicy {
    /// What the role is granted: the contract's figures, unless the policy has its own.
    pub fn limits(&self, compute: Compute) -> Limits {
        // A pebibyte is as good as no limit, and a cgroup can hold it.
        let contract_mib = compute.memory_gb.min(1 << 20) << 10;
        Limits {
            memory_bytes: self.memory_mib.map_or(contract_mib, u64::from) << 20,
            cpu_cores: self.cpu_cores.unwrap_or((compute.cpu_cores as f64).min(1e6)),
            processes: self.processes.into(),
            open_files: self.open_files.into(),
        }
    }
}

impl Policy {
    /// The built-in languages, with this policy's changes.
    pub fn languages(&self) -> Languages {
        Languages::with(&self.languages)
    }

    /// The limits on a whole run: those given, unless the policy has its own.
    pub fn run_limits(
        &self,
        compute: Compute,
        reset_timeout: Option<Duration>,
        call_timeout: Option<Duration>,
    ) -> RunLimits {
        let seconds = |limit: Option<Duration>| limit.map(|limit| limit.as_secs_f64());
        // A contract's figure has any size. Thirty years is as good, and a clock can hold it.
        let contract = (compute.wall_clock_seconds as f64).min(1e9);
        RunLimits {
            wall_clock_seconds: self.wall_clock_seconds.unwrap_or(contract),
            max_rpc_calls: compute.max_calls,
            reset_timeout_seconds: self.reset_timeout_seconds.or(seconds(reset_timeout)),
            call_timeout_seconds: self.call_timeout_seconds.or(seconds(call_timeout)),
            on_fault: self.on_fault,
        }
    }

    /// The upstream verifier refuses an attempt that had longer than its contract gives.
    pub fn attempt_limits(&self, compute: Compute) -> RunLimits {
        let mut limits = self.run_limits(compute, None, None);
        limits.wall_clock_seconds =
            limits.wall_clock_seconds.min(compute.wall_clock_seconds as f64);
        limits
    }

    /// The JSON Schema of a policy file.
    pub fn schema() -> Schema {
        let all_optional = RecursiveTransform(|schema: &mut Schema| _ = schema.remove("required"));
        let settings = SchemaSettings::default()
            .with(|settings| settings.inline_subschemas = true)
            .with_transform(all_optional);
        SchemaGenerator::new(settings).into_root_schema_for::<Self>()
    }

    /// Covers these settings and the embedded tables, and not how the user's file spelled them.
    pub fn digest(&self) -> String {
        crate::digest::digest(&self.whole())
    }

    /// The bytes that the digest covers.
    pub fn whole(&self) -> Vec<u8> {
        let parts = (self, VIEW, SECCOMP);
        serde_json::to_vec(&parts).expect("TOML holds only UTF-8 paths")
    }
}
