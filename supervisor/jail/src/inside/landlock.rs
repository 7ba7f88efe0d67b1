//! The Landlock ruleset: a second layer behind the mount tree, for paths, ports and signals.

use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    Scope, path_beneath_rules,
};

use crate::error::{Error, Layer, Result, Step};
use crate::{JailSpec, Need, sys};

/// The newest ABI whose rights we use. Newer ones would silently change what can run.
const USED: ABI = ABI::V6;

/// A ruleset for the mounts that this process sees, and the ABI that it has. `None` if waived.
pub fn ruleset(spec: &JailSpec) -> Result<Option<(OwnedFd, u32)>> {
    let abi = match (spec.landlock, sys::landlock_abi()) {
        (Need::Off, _) | (Need::Optional, Err(_)) => return Ok(None),
        (_, abi) => abi.step(Layer::Landlock, "use Landlock")?,
    };
    let failed = |cause: String| Error::new(Layer::Landlock, "make a Landlock ruleset", cause);
    let mut abi = abi.min(USED as u32);
    let mut ruleset = rules(spec, ABI::from(abi as i32));
    // A vendor's kernel may report an ABI of which it has only a part, as RHEL 9.7 does with 6.
    while matches!(ruleset, Err(RulesetError::CreateRuleset(_))) && abi > 1 {
        abi -= 1;
        ruleset = rules(spec, ABI::from(abi as i32));
    }
    let ruleset = ruleset.map_err(|error| failed(error.to_string()))?;
    let ruleset = ruleset.ok_or_else(|| failed("the kernel handles none of its rights".into()))?;
    Ok(Some((ruleset, abi)))
}

fn rules(spec: &JailSpec, abi: ABI) -> Result<Option<OwnedFd>, RulesetError> {
    let scratch = spec.scratch.iter().map(|scratch| &scratch.path);
    let all = AccessFs::from_all(abi);
    let writing = (AccessFs::WriteFile | AccessFs::Truncate) & all;
    let devices = (writing | AccessFs::IoctlDev) & all;
    let mut ruleset = Ruleset::default().handle_access(all)?;
    // Landlock knows ports and not addresses. It is the namespace that keeps a loopback private.
    if !spec.loopback && !AccessNet::from_all(abi).is_empty() {
        ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
    }
    if !Scope::from_all(abi).is_empty() {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    let ruleset = ruleset
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::from_read(abi)))?
        .add_rules(path_beneath_rules(["/dev"], devices))?
        .add_rules(path_beneath_rules(spec.writable_proc.then_some("/proc"), writing))?
        .add_rules(path_beneath_rules(scratch, all))?;
    Ok(ruleset.into())
}
