//! The Landlock ruleset: a second wall behind the mount tree, for paths and for what has none.

use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    Scope, path_beneath_rules,
};

use crate::error::{Error, Layer, Result, Step};
use crate::{Need, Plan, sys};

/// The newest ABI whose rights we use. Newer ones would change what runs without a word from us.
const USED: ABI = ABI::V6;

/// A ruleset for the mounts that this process sees, and the ABI that it has. `None` if waived.
pub fn ruleset(plan: &Plan) -> Result<Option<(OwnedFd, u32)>> {
    let abi = match (plan.landlock, sys::landlock_abi()) {
        (Need::Off, _) | (Need::Optional, Err(_)) => return Ok(None),
        (_, abi) => abi.step(Layer::Landlock, "use Landlock")?,
    };
    let failed = |cause: String| Error::new(Layer::Landlock, "make a Landlock ruleset", cause);
    let ruleset = rules(plan).map_err(|error| failed(error.to_string()))?;
    let ruleset = ruleset.ok_or_else(|| failed("the kernel handles none of its rights".into()))?;
    Ok(Some((ruleset, abi.min(USED as u32))))
}

fn rules(plan: &Plan) -> std::result::Result<Option<OwnedFd>, RulesetError> {
    let scratch = plan.scratch.iter().map(|scratch| &scratch.path);
    let writing = AccessFs::WriteFile | AccessFs::Truncate;
    let devices = writing | AccessFs::IoctlDev;
    let ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(USED))?
        .handle_access(AccessNet::from_all(USED))?
        .scope(Scope::from_all(USED))?
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::from_read(USED)))?
        .add_rules(path_beneath_rules(["/dev"], devices))?
        .add_rules(path_beneath_rules(
            plan.writable_proc.then_some("/proc"),
            writing,
        ))?
        .add_rules(path_beneath_rules(scratch, AccessFs::from_all(USED)))?;
    Ok(ruleset.into())
}
