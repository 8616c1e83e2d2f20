use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", wait = 0, min_hold = 5, read)]
fn first(id: u64) {}

#[redis_synchronized(key = "a", wait = 0, min_hold = 5, permits = 2)]
fn second(id: u64) {}

fn main() {}
