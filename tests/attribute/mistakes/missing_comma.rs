use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a" ttl = 1)]
fn first(id: u64) {}

fn main() {}
