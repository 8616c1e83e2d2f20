//! A job that cron starts on every host, and that runs once. Three processes stand in for the hosts.

use std::process;

use anyhow::Result;
use redis_synchronized::redis_synchronized;

/// `min_hold` keeps out a host whose clock is late, although the job is over by then.
#[redis_synchronized(key = "lock:nightly-report", wait = 0, min_hold = "10m", on_busy = Ok(false))]
fn send_report() -> Result<bool> {
    println!("{} sends the report", process::id());
    Ok(true)
}

fn main() -> Result<()> {
    if demo::role().is_none() {
        return demo::run_copies(&["host"; 3]);
    }
    if !send_report()? {
        println!("{} skips it", process::id());
    }
    Ok(())
}
