use redis_synchronized::redis_synchronized;

struct Cart {
    id: u64,
}

#[redis_synchronized(ttl = 10)]
impl Cart {
    #[synchronized]
    fn first(&self) {}

    #[synchronized]
    fn second(&self) {}
}

#[redis_synchronized(ttl = 10)]
impl Cart {
    #[synchronized(key = "a")]
    fn third(&self) {}

    #[synchronized]
    fn fourth(&self) {}
}

fn main() {}
