use redis_synchronized::redis_synchronized;

#[redis_synchronized(keys = names, read)]
fn first(names: Vec<String>) {}

fn main() {}
