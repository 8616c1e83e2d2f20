use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", max_hold = 0)]
fn first() {}

#[redis_synchronized(key = "a", wait = 0, min_hold = "1y")]
fn second() {}

fn main() {}
