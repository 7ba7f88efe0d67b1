//! `parlatory completions`

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;

use crate::exit::{Result, Status};

pub fn main(whole: Command, shell: Shell) -> Result {
    // The generator would offer the commands that are only for use inside a jail.
    let shown = whole.get_subcommands().filter(|it| !it.is_hide_set());
    let mut command = Command::new("parlatory")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments())
        .subcommands(shown);
    // It would also panic if the reader left.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "parlatory", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Status::Completed)
}
