//! `-v` and `RUST_LOG`: the supervisor's own steps, on standard error.

use std::{env, io};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::text;

/// `-v` takes the place of `RUST_LOG`. With neither, nothing is logged.
pub fn start(verbosity: u8) {
    let ours = |level| Targets::new().with_target("parlatory", level);
    let filter = match verbosity {
        0 => match env::var("RUST_LOG").as_deref() {
            Err(_) | Ok("") => return,
            Ok(text) => match text.parse() {
                Ok(filter) => filter,
                Err(error) => {
                    return text::print_stderr(format_args!(
                        "warning: RUST_LOG is ignored: {error}"
                    ));
                }
            },
        },
        1 => ours(Level::INFO),
        2 => ours(Level::DEBUG),
        _ => ours(Level::TRACE),
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_timer(tracing_subscriber::fmt::time::uptime());
    tracing_subscriber::registry().with(lines).with(filter).init();
}
