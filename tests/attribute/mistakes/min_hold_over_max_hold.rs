use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", wait = 0, min_hold = "5m", max_hold = 60)]
fn first(id: u64) {}

fn main() {}
