use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", client = id)]
fn first(id: u64) {}

fn main() {}
