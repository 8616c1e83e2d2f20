use redis_synchronized::redis_synchronized;

struct Cart {
    id: u64,
}

#[redis_synchronized(key = "a", permits = 3)]
impl Cart {
    #[synchronized(read)]
    fn first(&self) {}

    #[synchronized(permits = 4)]
    fn second(&self) {}
}

#[redis_synchronized(key = "a", read)]
impl Cart {
    #[synchronized(permits = 3)]
    fn third(&self) {}
}

fn main() {}
