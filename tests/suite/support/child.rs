//! For a test that needs a part of itself to run in another process.

use std::process::Command;
use std::{env, thread};

const INPUT: &str = "TEST_CHILD_INPUT";

/// The calling test again, in a process of its own that gets `input`.
pub(crate) fn this_test(input: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    command.env(INPUT, input);
    command
}

/// What [`this_test`] was given, if it started this process.
pub(crate) fn input() -> Option<String> {
    env::var(INPUT).ok()
}
