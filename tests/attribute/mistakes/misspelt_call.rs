use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a:{name.lenn()}")]
fn first(name: &str) {}

fn main() {}
