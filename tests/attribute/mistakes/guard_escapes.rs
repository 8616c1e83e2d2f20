use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", guard = guard)]
fn leak() -> &'static redis_synchronized::Guard {
    guard
}

fn main() {}
