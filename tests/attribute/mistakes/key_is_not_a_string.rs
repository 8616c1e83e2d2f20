use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = id)]
fn first(id: u64) {}

fn main() {}
