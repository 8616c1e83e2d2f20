use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", ttl = ttl)]
fn first(ttl: Option<std::time::Duration>) {}

fn main() {}
