//! Producer and consumer processes share a bounded buffer through `wait` and `notify_all`.
//!
//! The argument is the number of items, 100,000 by default.

use anyhow::{Result, ensure};
use redis::{Commands, Connection};
use redis_synchronized::redis_synchronized;

const BUFFER: &str = "example:buffer";
const RECEIVED: &str = "example:received";
const CAPACITY: usize = 64;

#[redis_synchronized(key = "lock:buffer", guard = monitor)]
fn put(store: &mut Connection, item: usize) -> Result<()> {
    while store.llen::<_, usize>(BUFFER)? >= CAPACITY {
        monitor.wait()?;
    }
    let length: usize = store.rpush(BUFFER, item)?;
    ensure!(length <= CAPACITY, "the buffer overflowed");
    if length == 1 {
        monitor.notify_all()?;
    }
    Ok(())
}

#[redis_synchronized(key = "lock:buffer", guard = monitor)]
fn take(store: &mut Connection) -> Result<usize> {
    loop {
        match store.llen(BUFFER)? {
            0 => monitor.wait()?,
            length => {
                if length == CAPACITY {
                    monitor.notify_all()?;
                }
                return Ok(store.lpop(BUFFER, None)?);
            }
        }
    }
}

fn main() -> Result<()> {
    let items: usize = std::env::args().nth(1).map_or(Ok(100_000), |count| count.parse())?;
    let mut store = demo::store()?;
    if let Some((job, half)) = demo::role().as_deref().and_then(|role| role.split_once(' ')) {
        let mut share = (half.parse()?..items).step_by(2);
        if job == "produce" {
            return share.try_for_each(|item| put(&mut store, item));
        }
        let received = share.map(|_| take(&mut store)).collect::<Result<Vec<_>>>()?;
        return received.chunks(1000).try_for_each(|chunk| Ok(store.rpush(RECEIVED, chunk)?));
    }

    () = store.del(&[BUFFER, RECEIVED])?;
    demo::run_copies(&["produce 0", "produce 1", "consume 0", "consume 1"])?;
    let mut received: Vec<usize> = store.lrange(RECEIVED, 0, -1)?;
    received.sort_unstable();
    ensure!(received.into_iter().eq(0..items), "an item was lost or doubled");
    println!("{items} items went through a buffer of {CAPACITY}, each exactly once");
    Ok(())
}
