use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a")]
struct Account;

impl Account {}

fn main() {}
