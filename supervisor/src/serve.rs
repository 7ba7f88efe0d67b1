//! `parlatory serve`

use std::net::TcpListener;
use std::sync::{Arc, Mutex, PoisonError};
use std::{env, iter};

use clap::{Args, Parser, Subcommand, value_parser};
use parlatory_common::{Error, Step, signals};
use parlatory_grade::{COMPUTE, Grader, StoreGrowth};
use parlatory_runner::Cancel;
use parlatory_serve::{Pool, Service, http, stdio};
use serde_json::{Value, json};

use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::{run, text, wrap};

pub const EXAMPLES: &str = "Examples:
  parlatory serve --listen 127.0.0.1:8080 --jobs 16
  parlatory serve --listen 127.0.0.1:0 --json";
const TOKEN_VARIABLE: &str = "PARLATORY_SERVE_TOKEN";

#[derive(Args)]
pub struct Arguments {
    /// Serve HTTP there; port 0 takes a free one [default: serve Python's Pool, on standard input]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// How many requests may wait for a worker
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    queue: u32,
    /// For a shim, which grades nothing
    #[arg(long, hide = true)]
    no_warm_up: bool,
}

/// The commands that a pool's parent may send.
#[derive(Parser)]
struct Request {
    #[command(subcommand)]
    command: Command,
    /// A shim repeats the flags that it has started the pool with.
    #[command(flatten)]
    _common: Common,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Arguments),
    #[command(args_override_self = true)]
    Wrap(Box<wrap::Arguments>),
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let host = common.host()?;
    let listening = arguments.listen.as_deref().map(|it| Ok::<_, Failure>((bind(it)?, token()?)));
    let listening = listening.transpose()?;
    let jobs = common.jobs(&host, COMPUTE, None)?;
    let mut runner = common.runner(host)?;
    runner.keep_spare_jails(jobs);
    let runner = &runner;
    let new_grader =
        || -> Result<_> { Ok(Arc::new(Grader::new(runner, common.interpreter(None)?, &[]))) };
    let known = Mutex::new(new_grader()?);
    // A grader's prepared problems name the packages, so they go when those change.
    let grader = || -> Result<_> {
        let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.interpreter().is_current() {
            *known = new_grader()?;
        }
        Ok(Arc::clone(&known))
    };
    signals::catch()?;
    if !arguments.no_warm_up {
        grader()?.warm_up()?;
    }

    let commands = |words: &[String], cancel: &Cancel| -> Result<Value, Error> {
        let words = iter::once("parlatory").chain(words.iter().map(String::as_str));
        let request = Request::try_parse_from(words).map_err(Failure::usage);
        let answer = request.and_then(|request| match request.command {
            Command::Run(it) => run::in_pool(&it, common, runner, grader()?.interpreter(), cancel),
            Command::Wrap(it) => {
                wrap::in_pool(&it, common, runner, grader()?.interpreter(), cancel)
            }
        });
        answer.map_err(for_client)
    };
    let growth = StoreGrowth::watch(runner.store())?;
    let grader = &|| grader().map_err(for_client);
    let service =
        Service { grader, commands: &commands, growth, notify: |it| text::print_stderr(it) };
    let work = |job, cancel: &Cancel| service.work(job, cancel);
    Pool::run(jobs, arguments.queue as usize, work, |pool| match listening {
        None => stdio::serve(pool),
        Some((listener, token)) => {
            announce(&listener, &token, common.json).step("print the server's URL")?;
            http::serve(pool, listener, &token)
        }
    })?;
    Ok(Status::Completed)
}

fn for_client(failure: Failure) -> Error {
    match failure {
        Failure::Engine(error) => error,
        Failure::Usage(message) => Error::invalid("the request".as_ref(), message),
        Failure::Output(error) => Error::host("write the output", error),
    }
}

fn bind(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidInput => Failure::usage(format_args!(
            "--listen {address}: write HOST:PORT, such as 127.0.0.1:8080"
        )),
        _ => Error::host(format_args!("listen on {address}"), error).into(),
    })
}

/// Other users can read a command line, so a token of the user's own comes from the environment.
fn token() -> Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    match env::var(TOKEN_VARIABLE) {
        Err(_) => Ok(uuid::Uuid::new_v4().simple().to_string()),
        Ok(token) if token.len() >= 16 && token.chars().all(is_plain) => Ok(token),
        Ok(_) => Err(Failure::usage(format_args!(
            "{TOKEN_VARIABLE} must have at least 16 letters, digits, - or _"
        ))),
    }
}

fn announce(listener: &TcpListener, token: &str, json: bool) -> std::io::Result<()> {
    let address = listener.local_addr()?;
    let url = match address.ip().is_unspecified() {
        true => {
            let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
            format!("http://{name}:{}/{token}", address.port())
        }
        false => format!("http://{address}/{token}"),
    };
    if json { text::print_json(&json!({"url": url})) } else { text::print_line(url) }
}
