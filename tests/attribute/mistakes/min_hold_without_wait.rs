use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", min_hold = "5m")]
fn first(id: u64) {}

fn main() {}
