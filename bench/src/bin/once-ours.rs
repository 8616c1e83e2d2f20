//! Connects, locks, unlocks and exits, through the attribute.

use redis_synchronized::{Error, redis_synchronized};

#[redis_synchronized(key = "lock:once")]
fn main() -> Result<(), Error> {
    Ok(())
}
