//! The contract and the result files, through the crate's public interface.

mod documents;
mod results;
mod schema;
mod syntax;
