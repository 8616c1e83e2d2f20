//! 4 processes of 4 threads deposit into one account, first without the attribute and then with it.

use anyhow::{Result, ensure};
use redis::{Commands, Connection};
use redis_synchronized::redis_synchronized;

const PROCESSES: usize = 4;
const THREADS: usize = 4;
const DEPOSITS: usize = 250;

fn racy_deposit(store: &mut Connection, account: u64, cents: usize) -> Result<()> {
    let balance: usize = store.get(format!("example:balance:{account}"))?;
    Ok(store.set(format!("example:balance:{account}"), balance + cents)?)
}

#[redis_synchronized(key = "lock:account:{account}", ttl = 10)]
fn deposit(store: &mut Connection, account: u64, cents: usize) -> Result<()> {
    racy_deposit(store, account, cents)
}

fn main() -> Result<()> {
    if let Some(role) = demo::role() {
        let deposit = if role == "with" { deposit } else { racy_deposit };
        return demo::run_threads(THREADS, || {
            let mut store = demo::store()?;
            (0..DEPOSITS).try_for_each(|_| deposit(&mut store, 1, 1))
        });
    }

    let (mut store, expected) = (demo::store()?, PROCESSES * THREADS * DEPOSITS);
    println!("{PROCESSES} processes of {THREADS} threads make {expected} deposits of 1");
    for role in ["without", "with"] {
        () = store.set("example:balance:1", 0)?;
        demo::run_copies(&[role; PROCESSES])?;
        let balance: usize = store.get("example:balance:1")?;
        println!("{role:>7} the attribute: balance {balance}, {} lost", expected - balance);
        ensure!(role == "without" || balance == expected, "the lock let two threads in");
    }
    Ok(())
}
