use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", read, permits = 2)]
fn first(id: u64) {}

fn main() {}
