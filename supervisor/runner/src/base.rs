//! What every jail starts from: the host's visible files, and the seccomp filter.

use std::collections::BTreeMap;
use std::path::PathBuf;

use parlatory_jail::{Access, Architecture, Filter, SyscallTable, Tree};
use parlatory_record::policy::{SECCOMP, VIEW};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct View {
    group: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    #[expect(dead_code, reason = "it is for the reader, and required for their sake")]
    reason: String,
    #[serde(default)]
    paths: Vec<PathBuf>,
    #[serde(default)]
    devices: Vec<PathBuf>,
    #[serde(default)]
    links: BTreeMap<PathBuf, PathBuf>,
    #[serde(default)]
    masks: Vec<PathBuf>,
    #[serde(default)]
    gpu_paths: Vec<PathBuf>,
}

pub struct JailBase {
    pub tree: Tree,
    pub masked_proc: Vec<PathBuf>,
    /// Shown only to a jail that has a GPU.
    pub gpu_paths: Vec<PathBuf>,
    filter: Filter,
    filter_without_loopback: Filter,
}

impl JailBase {
    pub fn of_host() -> Self {
        let view: View = toml::from_str(VIEW).expect("the embedded view is valid");
        let (mut tree, mut masked_proc, mut gpu_paths) = (Tree::default(), Vec::new(), Vec::new());
        for group in view.group {
            // A path that the host lacks is skipped.
            for path in &group.paths {
                _ = tree.expose(path, Access::Public);
            }
            for path in &group.devices {
                _ = tree.expose(path, Access::Device);
            }
            for (path, target) in group.links {
                tree.link(path, target);
            }
            masked_proc.extend(group.masks);
            gpu_paths.extend(group.gpu_paths);
        }
        let mut table: SyscallTable = toml::from_str(SECCOMP).expect("the embedded table is valid");
        let compile = |table: &SyscallTable| {
            table.compile(Architecture::HOST).expect("the embedded table compiles")
        };
        let filter = compile(&table);
        table.remove_network();
        Self { tree, masked_proc, gpu_paths, filter, filter_without_loopback: compile(&table) }
    }

    pub fn filter(&self, loopback: bool) -> &Filter {
        if loopback { &self.filter } else { &self.filter_without_loopback }
    }
}
