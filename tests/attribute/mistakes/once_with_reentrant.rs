use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", once = 60, reentrant)]
fn first() {}

fn main() {}
