//! The workloads that are not a loop of sections.

use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, mem, thread};

use redis_synchronized::{ClientBuilder, Error, global, redis_synchronized};

use super::meter::Meter;
use super::ready;
use super::sections::hold;
use crate::job::{HoldManyResult, Job, Tally, now, sleep_until};
use crate::shared_memory::Cell;

/// Reading the clock costs about as much as a call, so calls are counted in batches.
pub fn reenter() -> Tally {
    const BATCH: u64 = 1_000;

    #[redis_synchronized(key = "lock:account:{id}")]
    fn outer(id: u64) -> Result<Tally, Error> {
        let schedule = ready();
        let mut meter = Meter::new(schedule);
        while now() < schedule.stop {
            for _ in 0..BATCH {
                black_box(inner(black_box(id))?);
            }
            meter.count(now(), BATCH);
        }
        Ok(Meter::total([meter]))
    }

    #[redis_synchronized(key = "lock:account:{id}")]
    fn inner(id: u64) -> Result<u64, Error> {
        Ok(id)
    }

    outer(12_345).expect("the lock failed")
}

/// Process 0 counts its turns, so a section is a whole round trip.
pub fn ping_pong(job: &Job, cell: &Cell) -> Tally {
    let me = job.process as u64;
    let mutex = global().expect("cannot connect").mutex(&job.keys[0]);
    let schedule = ready();
    let mut meter = Meter::new(schedule);
    let guard = mutex.lock().expect("the lock failed");
    while let Some(left) = schedule.stop.checked_sub(now()) {
        cell.enter();
        if cell.turn.swap(1 - me, SeqCst) == me {
            meter.count(now(), u64::from(me == 0));
            guard.notify_one().expect("cannot notify");
        }
        cell.leave();
        let woken = guard.wait_for(Duration::from_nanos(left));
        woken.expect("cannot wait");
    }
    Meter::total([meter])
}

pub fn write_among_readers(job: &Job) -> Tally {
    let lock = global().expect("cannot connect").rwlock(&job.keys[0]);
    let other = ClientBuilder::from_env().and_then(ClientBuilder::connect).expect("cannot connect");
    let (mutex, schedule) = (other.mutex(&job.keys[0]), ready());
    let mut meter = Meter::new(schedule);
    thread::scope(|scope| {
        for _ in 0..job.shape.threads {
            scope.spawn(|| {
                while now() < schedule.stop {
                    lock.run_read(|_| Ok::<_, Error>(hold(job.shape.hold)))
                        .expect("the read failed");
                }
            });
        }
        while now() < schedule.stop {
            let asked = now();
            let span =
                mutex.run(|_| Ok::<_, Error>(hold(job.shape.hold))).expect("the write failed");
            meter.record(asked, span, now());
            // At random, so that it comes at any point in a read lease.
            thread::sleep(Duration::from_micros(fastrand::u64(2000..6000)));
        }
    });
    Meter::total([meter])
}

pub fn hold_many(job: &Job, locks: usize) -> Tally {
    let client = global().expect("cannot connect");
    let take = |id| {
        let mutex = client.mutex(format!("lock:account:{id}"));
        mutex.lock().expect("the lock failed")
    };
    let mut guards = vec![take(0)];
    let (kib, threads) = (status("VmRSS:"), status("Threads:"));
    guards.extend((1..locks).map(take));
    sleep_until(ready().stop);

    let mut server = bench::tuned_client(&job.urls[0]).expect("bad URL");
    let stored = redis::cmd("DBSIZE").query(&mut server);
    let held = guards.iter().filter(|guard| guard.is_held()).count();
    let hold_many = HoldManyResult {
        lost: locks - held.min(stored.expect("cannot count the keys")),
        bytes_each: (status("VmHWM:") - kib) * 1024.0 / locks as f64,
        more_threads: status("Threads:") - threads,
    };
    // The server goes with the row, and releasing them one by one would take seconds.
    mem::forget(guards);
    Tally { hold_many: Some(hold_many), ..Tally::default() }
}

fn status(field: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("cannot read /proc");
    let mut words = status.split_whitespace().skip_while(|word| *word != field);
    let number = words.nth(1).and_then(|word| word.parse().ok());
    number.expect("a field of /proc/self/status is missing")
}
