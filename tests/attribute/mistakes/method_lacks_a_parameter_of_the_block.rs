use redis_synchronized::redis_synchronized;

struct Cart {
    id: u64,
}

#[redis_synchronized(key = "a:{self.id}")]
impl Cart {
    #[synchronized]
    fn first(&self) {}

    #[synchronized]
    fn second() {}
}

#[redis_synchronized(key = "a", client = self.locks)]
impl Cart {
    #[synchronized]
    fn third() {}
}

#[redis_synchronized(key = "a:{item}")]
impl Cart {
    #[synchronized]
    fn fourth(item: u8) {}

    #[synchronized]
    fn fifth(&self) {}
}

fn main() {}
