//! Transfers between random pairs of accounts. A list of keys cannot deadlock, in any order.

use anyhow::{Result, ensure};
use redis::{Commands, Connection};
use redis_synchronized::redis_synchronized;

const BALANCES: &str = "example:balances";
const ACCOUNTS: u32 = 10;
const OPENING_BALANCE: i64 = 1000;

#[redis_synchronized(key = ["lock:account:{from}", "lock:account:{to}"])]
fn transfer(store: &mut Connection, from: u32, to: u32, cents: i64) -> Result<()> {
    for (account, change) in [(from, -cents), (to, cents)] {
        let balance: i64 = store.hget(BALANCES, account)?;
        () = store.hset(BALANCES, account, balance + change)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    if demo::role().is_some() {
        return demo::run_threads(4, || {
            let (mut store, account) = (demo::store()?, || fastrand::u32(..ACCOUNTS));
            (0..125)
                .try_for_each(|_| transfer(&mut store, account(), account(), fastrand::i64(1..100)))
        });
    }

    let mut store = demo::store()?;
    for account in 0..ACCOUNTS {
        () = store.hset(BALANCES, account, OPENING_BALANCE)?;
    }
    demo::run_copies(&["teller"; 4])?;
    let balances: Vec<i64> = store.hvals(BALANCES)?;
    let total: i64 = balances.iter().sum();
    println!("balances {balances:?}, total {total}");
    ensure!(total == OPENING_BALANCE * i64::from(ACCOUNTS), "money was made or lost");
    Ok(())
}
