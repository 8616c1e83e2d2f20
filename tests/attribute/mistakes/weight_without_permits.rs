use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", weight = 2)]
fn first() {}

#[redis_synchronized(key = "a", read, weight = 2)]
fn second() {}

fn main() {}
