use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = ["a", "b"], once = 60)]
fn first() {}

#[redis_synchronized(keys = names, once = 60)]
fn second(names: &[&str]) {}

fn main() {}
