use redis_synchronized::redis_synchronized;

#[redis_synchronized("a:{id}")]
fn first(id: u64) {}

fn main() {}
