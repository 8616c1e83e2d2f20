//! `redis-lock`: runs a command under a lock in Redis, and shows who holds what.

#![deny(unsafe_code)]

mod args;
mod doctor;
mod exit;
mod inspect;
mod output;
mod run;
mod usage;
mod view;

use std::process::ExitCode;

use clap::CommandFactory;

use self::args::{Action, Cli};
use self::exit::{Failure, Outcome};

fn main() -> ExitCode {
    let outcome = Cli::read().and_then(dispatch);
    ExitCode::from(outcome.unwrap_or_else(Failure::report))
}

fn dispatch(Cli { server, action }: Cli) -> Outcome {
    if server.verbose {
        output::log_to_stderr();
    }
    match action {
        Action::Run(run) => run::run(server.builder()?, &run, server.verbose),
        Action::Status { key, format } => inspect::status(&server.observer()?, &key, format),
        Action::List { prefix, watch, format } => match watch {
            true => inspect::watch(&server, &prefix, format),
            false => inspect::list(&server.observer()?, &prefix, format),
        },
        Action::Unlock { key, yes, format } => {
            inspect::unlock(&server.observer()?, &key, yes, format)
        }
        Action::Doctor { prefix, format } => doctor::doctor(server.builder()?, &prefix, format),
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "redis-lock", &mut script);
            output::print(script).map(|()| exit::OK)
        }
    }
}
