//! A pool of worker processes with one elected leader, which hands out the jobs.
//!
//! Kill the leader and another takes over. Ctrl-C stops them all, and frees the lock at once.

use std::time::Duration;
use std::{process, thread};

use anyhow::Result;
use redis::Commands;
use redis_synchronized::{Cancel, ErrorKind};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

const JOBS: &str = "example:jobs";

fn lead(shutdown: &Cancel) -> Result<()> {
    let election = redis_synchronized::global()?.mutex("lock:leader");
    let election = election.ttl(Duration::from_secs(2)).cancel(shutdown);
    let mut store = demo::store()?;
    loop {
        let term = match election.lock() {
            Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(()),
            term => term?,
        };
        println!("{} leads", process::id());
        // The watch ends the pause early if the lock is lost. This process then stands again.
        while !shutdown.is_cancelled() && !term.watch().wait_for(Duration::from_millis(300)) {
            () = store.rpush(JOBS, fastrand::u32(..1000))?;
        }
    }
}

fn work(shutdown: &Cancel) -> Result<()> {
    let mut store = demo::store()?;
    while !shutdown.is_cancelled() {
        if let Some((_, job)) = store.blpop::<_, Option<(String, u32)>>(JOBS, 0.2)? {
            println!("{} did job {job}", process::id());
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    if demo::role().is_none() {
        // Ctrl-C reaches the whole pool. This process only waits for it to finish.
        return demo::run_copies(&["worker"; 3]);
    }

    let shutdown = Cancel::new();
    let on_signal = shutdown.clone();
    thread::spawn(move || signals.forever().for_each(|_| on_signal.cancel()));
    thread::scope(|scope| {
        let worker = scope.spawn(|| work(&shutdown));
        let led = lead(&shutdown);
        shutdown.cancel();
        led.and(worker.join().expect("the worker panicked"))
    })?;
    println!("{} stopped", process::id());
    Ok(())
}
