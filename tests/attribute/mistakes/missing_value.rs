use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", ttl)]
fn first(id: u64) {}

#[redis_synchronized(key = "a", wait =)]
fn second(id: u64) {}

#[redis_synchronized(key = , fair)]
fn third(id: u64) {}

fn main() {}
