//! `parlatory kernel search`, in a build without the `search` feature.

use std::ffi::OsString;

use clap::Args;

use crate::exit::{Failure, Result};
use crate::options::Common;

#[derive(Args)]
pub struct Arguments {
    #[arg(hide = true, allow_hyphen_values = true)]
    _ignored: Vec<OsString>,
}

pub fn main(_: &Arguments, _: &Common) -> Result {
    Err(Failure::usage(
        "this parlatory was built without `kernel search`; build it with the Cargo feature `search`",
    ))
}
