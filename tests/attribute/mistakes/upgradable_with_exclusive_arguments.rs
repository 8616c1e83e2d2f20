use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = ["a", "b"], upgradable)]
fn first() {}

#[redis_synchronized(key = "a", upgradable, min_hold = 5, wait = 0)]
fn second() {}

fn main() {}
