use redis_synchronized::redis_synchronized;

#[deny(unused_variables, unused_mut)]
#[redis_synchronized(key = "a:{in_key}")]
fn pay(mut in_key: u64, unused: u64) {}

fn main() {}
