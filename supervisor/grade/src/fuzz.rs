//! The private parsers, for the fuzzer. Each function panics if one of them misbehaves.

use std::path::Path;

use parlatory_record::Languages;
use parlatory_store::HashCache;

use crate::code::{self, Form};
use crate::problem::Problem;
use crate::samples::Samples;

/// Reads a problem, and makes a program for it of a model's response.
pub fn problem(text: &str, response: &str) {
    let Ok(problem) = Problem::parse(text) else { return };
    assert!(problem.cases > 0);
    for form in [Form::Completion, Form::Solution, Form::Response, Form::File] {
        for tags in [["python", "py"], ["cpp", "cc"]] {
            assert!(
                code::program(response, form, &problem, &tags).is_some() || form == Form::Response
            );
        }
    }
}

pub fn samples(file: &Path, temporary: &Path) {
    let Ok(samples) = Samples::open(&[file.into()], Languages::built_in(), temporary) else {
        return;
    };
    for index in 0..samples.count {
        assert!(samples.get(index, None).is_err() || !samples.is_stray(index));
    }
}

pub fn package(directory: &Path) {
    if let Ok((problem, _)) = crate::package::read(directory, &HashCache::default()) {
        assert!(problem.cases > 0);
    }
}
