use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", permits = 0)]
fn first(id: u64) {}

#[redis_synchronized(key = "a", permits = 1.5)]
fn second(id: u64) {}

fn main() {}
