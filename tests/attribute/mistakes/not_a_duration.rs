use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", ttl = "soon")]
fn first(id: u64) {}

#[redis_synchronized(key = "a", wait = -1)]
fn second(id: u64) {}

#[redis_synchronized(key = "a", ttl = 5m)]
fn third(id: u64) {}

#[redis_synchronized(key = "a", wait = Some(id))]
fn fourth(id: u64) {}

fn main() {}
