use redis_synchronized::redis_synchronized;

#[redis_synchronized(ttl = 10)]
fn first(id: u64) {}

fn main() {}
