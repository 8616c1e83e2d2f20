use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = ["a", "b"], read)]
fn first(id: u64) {}

#[redis_synchronized(key = ["a", "b"], permits = 2)]
fn second(id: u64) {}

fn main() {}
