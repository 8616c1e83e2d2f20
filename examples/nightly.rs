//! A job that cron starts on every host, and that runs at most once. Three processes stand in for the hosts.

use std::time::Duration;
use std::{process, thread};

use anyhow::Result;
use redis_synchronized::redis_synchronized;

/// `min_hold` keeps out a host that is late, although the job is over by then, or was killed.
#[redis_synchronized(key = "lock:report:{day}", wait = 0, min_hold = "48h", on_busy = Ok(false))]
fn send_report(day: &str) -> Result<bool> {
    println!("{} sends the report of {day}", process::id());
    thread::sleep(Duration::from_secs(1)); // stands for sending it
    Ok(true)
}

fn main() -> Result<()> {
    if demo::role().is_none() {
        return demo::run_copies(&["host"; 3]);
    }
    if !send_report(&demo::day())? {
        println!("{} skips it", process::id());
    }
    Ok(())
}
