use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a:{id}", crate = loks)]
fn first(id: u64) {}

fn main() {}
