use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", on_busy = ())]
fn first(id: u64) {}

fn main() {}
