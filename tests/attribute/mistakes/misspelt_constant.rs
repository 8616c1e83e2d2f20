use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "{PREFIKS}:{id}")]
fn first(id: u64) {}

fn main() {}
