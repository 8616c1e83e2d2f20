use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", on_lost = |_, _| 503)]
fn first() {}

fn main() {}
