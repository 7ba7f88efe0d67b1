//! The validator, an evaluator's frames with their attachments, and a candidate's reply.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| parlatory_broker::oracle::cross_check(bytes));
