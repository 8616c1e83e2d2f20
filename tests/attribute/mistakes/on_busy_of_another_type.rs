use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", wait = 0, on_busy = id)]
fn first(id: u64) {}

fn main() {}
