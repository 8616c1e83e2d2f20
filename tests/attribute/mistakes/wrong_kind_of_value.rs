use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", fair = 1)]
fn first(id: u64) {}

#[redis_synchronized(key = "a", guard = "name")]
fn second(id: u64) {}

#[redis_synchronized(key = "a", crate = "locks")]
fn third(id: u64) {}

fn main() {}
