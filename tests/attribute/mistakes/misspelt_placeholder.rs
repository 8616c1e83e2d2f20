use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a:{idd}")]
fn first(id: u64) {}

#[redis_synchronized(key = "a:{self.id}")]
fn second(id: u64) {}

fn main() {}
