use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a:{id.name}")]
fn first(id: u64) {}

fn main() {}
