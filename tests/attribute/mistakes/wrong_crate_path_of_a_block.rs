use redis_synchronized::redis_synchronized;

struct Cart {
    id: u64,
}

#[redis_synchronized(key = "a", crate = loks)]
impl Cart {
    #[synchronized]
    fn first(&self) {}

    #[synchronized]
    fn second(&self) {}
}

fn main() {}
