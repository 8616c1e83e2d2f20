use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a")]
const fn constant() {}

fn main() {}
