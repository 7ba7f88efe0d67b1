//! The private parsers, for the fuzzer.

use crate::run_code::RunCode;
use crate::service::{GradeRequest, parse};
use crate::stdio::Request;

/// Reads `bytes` as the body of each HTTP request, and as a line from the pool's parent.
///
/// # Panics
/// If a request may wait longer than its client does, or an error is too long to show.
pub fn request(bytes: &[u8]) {
    match parse::<RunCode>(bytes) {
        Ok(run_code) => assert!(run_code.patience().as_secs() <= 18),
        Err(error) => assert!(error.to_string().chars().count() < 4000),
    }
    _ = parse::<GradeRequest>(bytes);
    if let Ok(Request { params: Some(params), .. }) = parse(bytes) {
        _ = parse::<GradeRequest>(params.get().as_bytes());
        _ = parse::<Vec<String>>(params.get().as_bytes());
    }
}
