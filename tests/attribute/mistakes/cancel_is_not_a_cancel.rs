use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", cancel = stop)]
fn first(stop: bool) {}

fn main() {}
