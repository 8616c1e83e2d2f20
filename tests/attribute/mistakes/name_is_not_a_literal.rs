use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "lock:report", name = title)]
fn report(title: &str) {}

fn main() {}
