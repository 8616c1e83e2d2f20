//! Many threads wait for one key, and are then let through.

use std::thread;
use std::time::Duration;

use redis_synchronized::{Client, Error, global};

use super::ready;
use crate::job::{DrainResult, Job, MICROSECOND, Nanos, Queue, Tally, now, sleep_until};

const KEEP: Duration = Duration::from_secs(60);

pub fn run(job: &Job, queue: Queue) -> Tally {
    let client = global().expect("cannot connect");
    // A latch and a done job outlast the round.
    let key = &format!("{}:{}", job.keys[0], std::process::id());
    let mut server = bench::tuned_client(&job.urls[0]).expect("bad URL");
    let (started, ended) = thread::scope(|scope| {
        let let_through = block(client, key, queue).expect("the lock failed");
        let wait = move || pass(client, key, queue).map(|()| now()).expect("the wait failed");
        let threads: Vec<_> = (0..job.shape.threads).map(|_| scope.spawn(wait)).collect();
        while client.stats().waiting < job.shape.threads as u64 {
            thread::sleep(Duration::from_millis(10));
        }
        sleep_until(ready().stop);
        redis::cmd("CONFIG")
            .arg(&["SET", "slowlog-log-slower-than", "500", "slowlog-max-len", "100000"])
            .exec(&mut server)
            .expect("no CONFIG");
        redis::cmd("SLOWLOG").arg("RESET").exec(&mut server).expect("no SLOWLOG");
        let started = now();
        let_through().expect("the release failed");
        let ends = threads.into_iter().map(|thread| thread.join().expect("a panic exits"));
        (started, ends.max().expect("no threads"))
    });
    let slow: Vec<Vec<redis::Value>> =
        redis::cmd("SLOWLOG").arg(&["GET", "-1"]).query(&mut server).expect("no SLOWLOG");
    let micros =
        |entry: &Vec<_>| redis::from_redis_value_ref::<Nanos>(&entry[2]).expect("not a time");
    let longest_script = slow.iter().map(micros).max().unwrap_or(0) * MICROSECOND;
    Tally { drain: Some(DrainResult { time: ended - started, longest_script }), ..Tally::default() }
}

type LetThrough = Box<dyn FnOnce() -> Result<(), Error>>;

/// Makes later calls of [`pass`] wait.
fn block(client: &Client, key: &str, queue: Queue) -> Result<LetThrough, Error> {
    Ok(match queue {
        Queue::Writers | Queue::Readers => {
            let guard = client.mutex(key).lock()?;
            Box::new(|| guard.unlock())
        }
        Queue::Latch => {
            let latch = client.latch(key, 1);
            Box::new(move || latch.count_down("only").map(drop))
        }
        Queue::Once => {
            let options = redis_synchronized::LockOptions::new().once(KEEP);
            let guard = client.mutex(key).with_options(options).lock()?;
            Box::new(|| guard.mark_done())
        }
    })
}

fn pass(client: &Client, key: &str, queue: Queue) -> Result<(), Error> {
    match queue {
        Queue::Writers => client.rwlock(key).fair(true).write()?.unlock(),
        Queue::Readers => client.rwlock(key).fair(true).read()?.unlock(),
        Queue::Latch => client.latch(key, 1).wait(),
        Queue::Once => client
            .once(key, KEEP)
            .run(|_| -> Result<(), Error> { panic!("a done job ran") })
            .map(drop),
    }
}
