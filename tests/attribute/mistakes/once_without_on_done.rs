use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", once = 60)]
fn first() -> std::io::Result<u64> {
    Ok(1)
}

fn main() {}
