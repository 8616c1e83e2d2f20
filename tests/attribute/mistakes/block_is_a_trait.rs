use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a")]
trait Cart {
    #[synchronized]
    fn add(&self) {}
}

impl Cart for () {}

fn main() {}
