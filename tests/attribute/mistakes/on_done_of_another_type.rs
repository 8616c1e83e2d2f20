use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", once = 60, on_done = 0)]
fn first() -> std::io::Result<u64> {
    Ok(1)
}

fn main() {}
