use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = id)]
fn first(id: u64) {}

#[redis_synchronized(key = names)]
fn second(names: Vec<String>) {}

fn main() {}
