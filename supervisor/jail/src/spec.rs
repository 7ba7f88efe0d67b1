//! Everything about a role's jails, as data that the supervisor hands to the builder.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::tree::Node;
use crate::{Filter, Limits, Tree};

/// What happens when the host cannot give a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// Nothing runs without it.
    Required,
    /// Applied where the host has it.
    Optional,
    /// Never applied.
    Off,
}

/// A writable place: a tmpfs that is new in every jail.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scratch {
    pub path: PathBuf,
    pub bytes: u64,
    pub inodes: u64,
}

/// How to build the jails of one role.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JailSpec {
    /// The read-only part of the root.
    pub tree: Tree,
    /// A directory of the tree with an entry for each program. A jail sees only the entry that it
    /// is built for, in the directory's place.
    pub programs_dir: Option<PathBuf>,
    pub scratch: Vec<Scratch>,
    /// Files of the jail's `/proc` that read as empty.
    pub masked_proc: Vec<PathBuf>,
    /// Whether Landlock lets a process write those files of `/proc` that it owns.
    pub writable_proc: bool,
    /// Whether each jail's own loopback interface is up.
    pub loopback: bool,
    /// Where each jail has a listening socket, which the supervisor gets. It is alone in its directory.
    pub socket: Option<PathBuf>,
    pub hostname: String,
    pub user: String,
    pub working_directory: PathBuf,
    pub environment: BTreeMap<String, String>,
    /// The start of what a worker executes. Its release gives the rest. If this is empty, all of it
    /// is the jailed code's concern, and a command that cannot be executed exits with status 126.
    pub command: Vec<String>,
    /// A server whose forks replace `command`. It needs a user namespace to join jails.
    pub fork_server: Option<Vec<String>>,
    /// The uid and gid that root switches to.
    pub host_id: u32,
    pub limits: Limits,
    /// The limit on a process's stack, in place of the host's.
    pub stack_bytes: Option<u64>,
    pub landlock: Need,
    pub seccomp: Need,
    pub filter: Filter,
    /// Stands for the content of the libraries in view, which a fork server keeps as it found them.
    #[serde(skip)]
    pub revision: String,
}

impl JailSpec {
    /// Within one process, equal for two specs only if a builder of either would make the same jails now.
    pub fn fingerprint(&self) -> Vec<u8> {
        let rest = Self { tree: Tree::default(), ..self.clone() };
        let mut mounts = self.tree.mounts();
        for mount in &mut mounts {
            // Most of the text is part of the binary, where its address stands for it.
            if let Node::File(text) = &mut mount.node {
                *text = match text {
                    Cow::Borrowed(text) => format!("{:p} {}", text.as_ptr(), text.len()),
                    Cow::Owned(text) => format!("={text}"),
                }
                .into();
            }
        }
        let parts = (rest, mounts, self.tree.identities(), &self.revision);
        serde_json::to_vec(&parts).unwrap_or_default()
    }
}
