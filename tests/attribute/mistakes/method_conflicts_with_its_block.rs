use redis_synchronized::redis_synchronized;

struct Cart {
    id: u64,
}

#[redis_synchronized(key = "a", min_hold = 60, wait = 0)]
impl Cart {
    #[synchronized(read)]
    fn first(&self) {}

    #[synchronized(wait = None)]
    fn second(&self) {}
}

#[redis_synchronized(key = "a", read)]
impl Cart {
    #[synchronized(key = ["a", "b"])]
    fn third(&self) {}
}

fn main() {}
