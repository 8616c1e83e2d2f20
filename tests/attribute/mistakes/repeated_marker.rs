use redis_synchronized::redis_synchronized;

struct Cart {
    id: u64,
}

#[redis_synchronized(key = "a")]
impl Cart {
    #[synchronized(read)]
    #[synchronized(wait = 0)]
    fn add(&self) {}
}

fn main() {}
