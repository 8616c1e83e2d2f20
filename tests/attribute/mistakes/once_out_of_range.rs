use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", once = 0)]
fn first() {}

#[redis_synchronized(key = "a", once = "31d")]
fn second() {}

fn main() {}
