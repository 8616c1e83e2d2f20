use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a:{id")]
fn first(id: u64) {}

#[redis_synchronized(key = "a:id}")]
fn second(id: u64) {}

fn main() {}
