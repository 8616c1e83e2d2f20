use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", on_lost = |error| ())]
fn first() {}

fn main() {}
