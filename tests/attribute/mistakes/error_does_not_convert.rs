use redis_synchronized::redis_synchronized;

struct Failure;

#[redis_synchronized(key = "a")]
fn save() -> Result<(), Failure> {
    Ok(())
}

fn main() {}
