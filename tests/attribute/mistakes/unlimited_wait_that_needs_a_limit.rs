use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", wait = None, on_busy = ())]
fn first() {}

#[redis_synchronized(key = "a", wait = None, min_hold = 60)]
fn second() {}

fn main() {}
