//! A contender's process: takes a [`Job`], warms up, and works through a [`Schedule`].

mod drain;
mod locks;
pub mod meter;
mod scenarios;
mod sections;

use std::{io, panic, process};

use serde::de::DeserializeOwned;

use crate::job::{Job, Schedule, Work};
use crate::shared_memory::SharedMemory;

pub fn main() {
    // The other threads might wait for good for one that has panicked.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1);
    }));

    // Tasks need data that outlives them.
    let job: &Job = Box::leak(Box::new(receive()));
    let cells = Box::leak(Box::new(SharedMemory::open(&job.shared_memory))).cells();
    let tally = match job.work {
        Work::Sections(lock) => sections::on_threads(job, cells, lock),
        Work::Rslock => sections::on_tasks(job, cells),
        Work::Reentry => scenarios::reenter(),
        Work::PingPong => scenarios::ping_pong(job, &cells[0]),
        Work::HoldMany(locks) => scenarios::hold_many(job, locks),
        Work::WriteAmongReaders => scenarios::write_among_readers(job),
        Work::Drain(queue) => drain::run(job, queue),
        Work::Python => unreachable!("python_lock.py does this work"),
    };
    println!("{}", serde_json::to_string(&tally).expect("plain data"));
    // The harness reads this process's CPU clock, and then closes its input.
    io::stdin().lines().for_each(drop);
}

/// Reports that everything is connected, and waits for the start.
fn ready() -> Schedule {
    println!("{}", process::id());
    receive()
}

fn receive<T: DeserializeOwned>() -> T {
    let line = io::stdin().lines().next().expect("the harness is gone");
    serde_json::from_str(&line.expect("cannot read")).expect("not a message from the harness")
}
