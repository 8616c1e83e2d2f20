use redis_synchronized::redis_synchronized;

struct Cart {
    id: u64,
}

#[redis_synchronized(key = "a")]
impl Cart {
    #[synchronized]
    const LIMIT: u8 = 1;

    #[synchronized]
    fn add(&self) {}
}

const LIMIT: u8 = Cart::LIMIT;

fn main() {}
