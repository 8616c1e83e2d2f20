use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", ttl = 0)]
fn first(id: u64) {}

#[redis_synchronized(key = "a", ttl = "49ms")]
fn second(id: u64) {}

#[redis_synchronized(key = "a", ttl = "30d 1ms")]
fn third(id: u64) {}

fn main() {}
