use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a:{}")]
fn first(id: u64) {}

#[redis_synchronized(key = "a:{id + 1}")]
fn second(id: u64) {}

#[redis_synchronized(key = "a:{id.pow(2)}")]
fn third(id: u64) {}

#[redis_synchronized(key = "a:{\"}")]
fn fourth(id: u64) {}

fn main() {}
