use redis_synchronized::redis_synchronized;

#[redis_synchronized(keys = "a")]
fn first() {}

#[redis_synchronized(keys = name)]
fn second(name: String) {}

#[redis_synchronized(keys = ids)]
fn third(ids: Vec<u64>) {}

#[redis_synchronized(keys = id)]
fn fourth(id: u64) {}

fn main() {}
