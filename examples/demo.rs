//! What the examples share: a place for their data, and copies of themselves to contend with.

use std::env;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

/// A connection for an example's data, which lives on the same Redis as its locks.
pub fn store() -> Result<redis::Connection> {
    let url = env::var("REDIS_URL").context("set REDIS_URL, or run this with scripts/example")?;
    Ok(redis::Client::open(url)?.get_connection()?)
}

/// The day that a batch job is for: the program's argument, which a scheduler would make with `date -u +%F`.
pub fn day() -> String {
    env::args().nth(1).unwrap_or_else(|| "2027-01-01".to_owned())
}

/// The part that this process plays, if [`start_copies`] started it.
pub fn role() -> Option<String> {
    env::var("EXAMPLE_ROLE").ok()
}

/// Starts this program once for each of `roles`.
pub fn start_copies(roles: &[&str]) -> Result<Vec<Child>> {
    let mut copies = Vec::new();
    for role in roles {
        let mut command = Command::new(env::current_exe()?);
        copies.push(command.args(env::args().skip(1)).env("EXAMPLE_ROLE", role).spawn()?);
    }
    Ok(copies)
}

/// Runs this program once for each of `roles`, all at the same time, and waits for them.
pub fn run_copies(roles: &[&str]) -> Result<()> {
    for mut copy in start_copies(roles)? {
        ensure!(copy.wait()?.success(), "a process failed");
    }
    Ok(())
}

/// Runs `work` on `count` threads, and waits for them.
pub fn run_threads(count: usize, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(&work)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}
