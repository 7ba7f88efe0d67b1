//! A plain Python file as a bundle.

use std::path::Path;

use super::{Bundle, NAME_LENGTH, SOURCE_LENGTH};
use crate::Result;
use crate::json::{self, Value};
use crate::{Contract, FileError, InputError, file, limits};

/// The fields of a bundle that a Python file does not have.
#[derive(Clone, Debug, Default)]
pub struct PythonOptions {
    /// By default, the simplest contract for the function that the file defines.
    pub contract: Option<Contract>,
    /// An object.
    pub parameters: Option<Value>,
}

impl PythonOptions {
    pub fn new(contract: Option<Contract>, parameters: Option<&Path>) -> Result<Self, FileError> {
        let load = |path| {
            file::parse(path, limits::BUNDLE_BYTES, |text| json::parse(text)?.object().cloned())
        };
        Ok(Self { contract, parameters: parameters.map(load).transpose()? })
    }

    pub fn applies_to(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("py"))
    }

    pub(super) fn wrap(&self, path: &Path, text: &str) -> Result<Bundle> {
        // Normalise newlines as Python does, so that the id does not depend on the editor.
        let source = text.replace("\r\n", "\n").replace('\r', "\n");
        super::within(&source, SOURCE_LENGTH)?;
        let contract = match self.contract {
            Some(contract) if !source.is_empty() => contract,
            _ => contract_of(&source)?,
        };
        let parameters = self.parameters.clone();
        let parameters = parameters.unwrap_or(Value::empty_object());
        Ok(Bundle::new(&name_of(path), contract, &source, parameters))
    }
}

/// A guess from the text. The source rules then check the real syntax tree, in the jail.
fn contract_of(source: &str) -> Result<Contract> {
    let defines = |contract: &Contract| {
        let rests = source.lines().filter_map(|line| line.strip_prefix("def"));
        let mut names = rests.filter_map(|rest| rest.split(['(', ':']).next());
        names.any(|name| name.trim() == contract.function())
    };
    let mut plain = Contract::ALL.to_vec();
    plain.dedup_by_key(|contract| contract.function());
    let functions =
        |all: &[Contract]| all.iter().map(|c| c.function()).collect::<Vec<_>>().join(", ");

    match plain.iter().copied().filter(defines).collect::<Vec<_>>()[..] {
        [contract] => Ok(contract),
        [] => Err(InputError::new(format!(
            "it has no kernel function at the top level; define one of {}",
            functions(&plain)
        ))),
        ref several => Err(InputError::new(format!(
            "it defines {}; choose with --contract",
            functions(several)
        ))),
    }
}

/// The file's stem, made into a name that a bundle may have.
fn name_of(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let mut name = stem.replace(|c| !super::is_name_character(c), "_");
    if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        name.insert_str(0, "kernel_");
    }
    name.truncate(NAME_LENGTH);
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrap(file: &str, text: &str) -> Result<Bundle, String> {
        let wrapped = PythonOptions::default().wrap(Path::new(file), text);
        wrapped.map_err(|problem| problem.to_string())
    }

    #[test]
    fn the_function_gives_the_contract() {
        let contract = |text| wrap("a.py", text).map(|bundle| bundle.contract);
        let nested = "def  transform_point (x, parameters):\n    def feature_point(x): pass\n";
        assert_eq!(contract(nested), Ok(Contract::InputTransform));
        let refused = |text| contract(text).unwrap_err();
        assert!(refused("def feature_points(x): pass").contains("define one of feature_point, "));
        assert!(refused("def closure_tree(p): 1\ndef kernel_matrix(x): 1").contains("--contract"));
    }

    #[test]
    fn any_file_name_and_line_ending_gives_a_valid_bundle() {
        let unix = wrap("dir/2 é.v1.py", "def feature_point(x, p):\n  return x\n").unwrap();
        assert_eq!(unix.name, "kernel_2___v1");
        assert_eq!(Bundle::parse(&unix.canonical()).as_ref(), Ok(&unix));
        let windows = wrap("2 é.v1.py", "def feature_point(x, p):\r\n  return x\r\n");
        assert_eq!(windows, Ok(unix));
    }
}
