//! Grades a sample of code against a problem's tests, which stay in the evaluator's jail.
//!
//! ```text
//! problem, package -> prepared -> grader -> RunSpec -> verdict
//!                                   ^
//!                     lines -> samples, code
//! ```
//!
//! This side reads a problem only far enough to set its limits. The tests themselves are run by
//! `grade_driver.py` and its siblings in `candidate-runtime`.

mod batch;
mod code;
mod execute;
mod fences;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod grader;
mod growth;
mod json;
mod lines;
mod package;
mod prepared;
mod problem;
mod program_files;
mod replay;
mod runtime;
mod samples;
mod slurm;
mod verdict;

pub use batch::{GradeBatch, Graded, Sources};
pub use code::Form;
pub use execute::{Executed, Execution};
pub use grader::{COMPUTE, Code, Grader, Sample};
pub use growth::StoreGrowth;
pub use json::without_lone_surrogates;
pub use prepared::{Options, Prepared};
pub use problem::Compare;
pub use replay::replay_evaluator;
pub use runtime::SampleRuntime;
pub use slurm::{SLURM_COMMAND, serve_slurm_job};
pub use verdict::{Failure, Grade, Verdict, pass_at};
