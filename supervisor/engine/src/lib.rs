//! The engine: loads tasks, runs them and keeps the record.

pub mod attempt;
pub mod audit;
pub mod check;
mod conditions;
mod data_file;
pub mod environment;
mod error;
mod inputs;
mod interpreter;
mod interrupt;
pub mod policy;
pub mod record;
pub mod run;
pub mod selection;
mod setting;
pub mod similarity;
mod stamp;
pub mod store;
pub mod task;
mod tokens;
pub mod waiting;

pub use error::Error;
pub use inputs::Inputs;
pub use interpreter::Interpreter;
pub use interrupt::survive_file_size_limit;
pub use setting::Setting;

/// A BLAKE3 digest, in the form that records use.
pub fn digest(bytes: &[u8]) -> String {
    label(blake3::hash(bytes))
}

fn label(hash: blake3::Hash) -> String {
    format!("blake3:{hash}")
}

/// Reads exactly `N` bytes from lower-case hex digits, so that each value has one spelling.
fn unhex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text, &mut bytes).ok()?;
    (!text.bytes().any(|digit| digit.is_ascii_uppercase())).then_some(bytes)
}

/// The first few of `names`, for a message.
fn name_some(names: impl IntoIterator<Item = String>) -> String {
    let mut names = names.into_iter();
    let mut some = names.by_ref().take(5).collect::<Vec<_>>();
    some.extend(names.next().map(|_| "others".into()));
    some.join(", ")
}
