use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", keys = names)]
fn first(names: Vec<String>) {}

fn main() {}
