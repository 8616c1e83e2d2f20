//! The attribute on `fn main`, which only a test without a harness has.

use redis_synchronized::{Error, redis_synchronized, testing};

#[redis_synchronized(key = "main", client = testing::init().client())]
fn main() -> Result<(), Error> {
    let rival = testing::init().client();
    assert!(rival.mutex("main").try_lock()?.is_none());
    Ok(())
}
