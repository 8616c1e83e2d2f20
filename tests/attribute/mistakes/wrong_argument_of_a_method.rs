use redis_synchronized::redis_synchronized;

struct Cart {
    id: u64,
}

#[redis_synchronized(key = "a")]
impl Cart {
    #[synchronized(raed)]
    fn first(&self) {}

    #[synchronized = "b"]
    fn second(&self) {}

    #[synchronized(key = "a:{id}")]
    fn third(&self) {}

    #[synchronized]
    async fn fourth(&self) {}
}

fn main() {}
