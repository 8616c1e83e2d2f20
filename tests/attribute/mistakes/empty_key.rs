use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "")]
fn first(id: u64) {}

#[redis_synchronized(key = ["a", ""])]
fn second(id: u64) {}

fn main() {}
