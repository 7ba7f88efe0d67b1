//! The task format, through the crate's public interface.

mod damage;
#[path = "../../contract/tests/contract/documents.rs"]
mod documents;
mod fixture;
mod load;
mod program;
mod results;

mod view;
