//! The validator, an evaluator's frame and a worker's line.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| parlatory_broker::oracle::cross_check(bytes));
