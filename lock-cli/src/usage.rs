//! What to say about a command line that is refused.

use std::env;
use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};

use crate::exit::{self, Failure};
use crate::output;

const HOW_TO_RUN: &str =
    "To run something: redis-lock run KEY -- COMMAND, or redis-lock run KEY -c 'LINE' for a shell.";

pub(crate) fn refusal(error: &clap::Error) -> Failure {
    let mut message = env::args_os().fold(error.to_string(), redact_url);
    for (_, quoted) in error.context().filter(|(kind, _)| quotes_input(*kind)) {
        let quoted = quoted.to_string();
        message = message.replace(&quoted, &output::shorten(&quoted, output::QUOTE_LENGTH));
    }
    let mut message = output::sanitize(message.trim_start_matches("error: ").trim_end());
    // With no arguments the message is the help. Any other can quote the input a second time.
    if error.kind() != ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        message = output::shorten(&message, output::MESSAGE_LENGTH).into_owned();
    }
    let argument = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let message = match error.kind() {
        ErrorKind::UnknownArgument => match why_only_flock_has(&argument) {
            Some(why) => format!("flock's {argument} has no counterpart here: {why}"),
            None => format!("{message}\n{HOW_TO_RUN}"),
        },
        ErrorKind::InvalidSubcommand => format!("{message}\n{HOW_TO_RUN}"),
        ErrorKind::InvalidUtf8 => match first_that_is_not_utf8() {
            Some(position) => format!("argument {position} is not valid UTF-8"),
            None => message,
        },
        _ => message,
    };
    Failure::new(exit::USAGE, message)
}

fn quotes_input(kind: ContextKind) -> bool {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue};
    matches!(kind, InvalidArg | InvalidSubcommand | InvalidValue)
}

fn first_that_is_not_utf8() -> Option<usize> {
    env::args_os().position(|argument| argument.to_str().is_none())
}

fn why_only_flock_has(option: &str) -> Option<&'static str> {
    match option {
        "-u" | "--unlock" => {
            Some("a lock ends with its job. To free another's, use redis-lock unlock KEY")
        }
        "-F" | "--no-fork" => Some(
            "a process has to stay to renew the lock. It passes signals on, so leave the option out",
        ),
        "--fcntl" | "--start" | "--length" => {
            Some("the lock is a key in Redis, not a file or a part of one")
        }
        _ => None,
    }
}

/// A complaint quotes its argument, which could be a misplaced URL with a password.
fn redact_url(message: String, argument: OsString) -> String {
    let argument = argument.to_string_lossy();
    match argument.split_once("://").map(|(_, rest)| rest.trim()) {
        Some(secret) if !secret.is_empty() => message.replace(&format!("://{secret}"), "://..."),
        _ => message,
    }
}
