//! 4 processes share 1,000 partitions, and then one of them merges the results. Two are killed in the
//! middle of a partition, and the others redo just those two.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;
use std::{process, thread};

use anyhow::{Result, ensure};
use redis::{Commands, Connection};
use redis_synchronized::redis_synchronized;
use signal_hook::consts::SIGKILL;

const PROCESSES: usize = 4;
const PARTITIONS: u64 = 1000;
const ROWS_PER_PARTITION: u64 = 100;
/// The first process to work on each of these is killed.
const FATAL_PARTITIONS: [u64; 2] = [300, 600];

// The coordination is these three functions.

#[redis_synchronized(key = "lock:partition:{day}:{id}", once = "48h", ttl = 3, wait = wait)]
fn run_partition(store: &mut Connection, day: &str, id: u64, wait: Option<Duration>) -> Result<()> {
    sum_rows(store, day, id)
}

#[redis_synchronized(key = "lock:merge:{day}", once = "48h")]
fn run_merge(store: &mut Connection, day: &str) -> Result<()> {
    add_sums(store, day)
}

fn work(store: &mut Connection, day: &str) -> Result<()> {
    // The first pass takes what is free. What is busy or fails here comes up again in the second.
    (0..PARTITIONS).for_each(|id| drop(run_partition(store, day, id, Some(Duration::ZERO))));
    // The second waits for each partition to be done, and runs it if its holder has died.
    (0..PARTITIONS).try_for_each(|id| run_partition(store, day, id, None))?;
    run_merge(store, day)
}

/// It is safe to repeat, since it overwrites its result.
fn sum_rows(store: &mut Connection, day: &str, id: u64) -> Result<()> {
    let attempt: u32 = store.hincr(format!("example:attempts:{day}"), id, 1)?;
    thread::sleep(Duration::from_millis(1)); // stands for reading the rows
    if attempt == 1 && FATAL_PARTITIONS.contains(&id) {
        println!("{} gets kill -9 in partition {id}", process::id());
        signal_hook::low_level::raise(SIGKILL)?;
    }
    if attempt > 1 {
        println!("{} redoes partition {id}", process::id());
    }
    let rows = id * ROWS_PER_PARTITION..(id + 1) * ROWS_PER_PARTITION;
    Ok(store.hset(format!("example:sums:{day}"), id, rows.sum::<u64>())?)
}

fn add_sums(store: &mut Connection, day: &str) -> Result<()> {
    let sums: Vec<u64> = store.hvals(format!("example:sums:{day}"))?;
    let total: u64 = sums.iter().sum();
    println!("{} merges {} partitions: total {total}", process::id(), sums.len());
    Ok(())
}

fn main() -> Result<()> {
    if demo::role().is_some() {
        return work(&mut demo::store()?, &demo::day());
    }
    println!("{PROCESSES} processes share {PARTITIONS} partitions");
    let mut killed = 0;
    for mut worker in demo::start_copies(&["worker"; PROCESSES])? {
        let status = worker.wait()?;
        if status.signal() == Some(SIGKILL) {
            killed += 1;
        } else {
            ensure!(status.success(), "a process failed");
        }
    }
    println!("{killed} were killed, and {} finished", PROCESSES - killed);
    Ok(())
}
