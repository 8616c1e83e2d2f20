use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a")]
fn count() -> u8 {
    "one"
}

fn main() {}
