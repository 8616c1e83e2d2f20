use redis_synchronized::redis_synchronized;

struct Cart {
    id: u64,
}

#[redis_synchronized(key = "a", gaurd = guard)]
impl Cart {
    #[synchronized]
    fn add(&self) -> impl std::fmt::Display {
        guard.is_held()
    }

    #[synchronized]
    fn clear(&self) {}
}

#[redis_synchronized(key = "a", ttl = 0)]
impl Cart {
    #[synchronized]
    fn first(&self) {}

    #[synchronized]
    fn second(&self) {}
}

#[redis_synchronized(key = "a", on_busy = ())]
impl Cart {
    #[synchronized]
    fn third(&self) {}

    #[synchronized]
    fn fourth(&self) {}
}

#[redis_synchronized(key = "a:{idd}")]
impl Cart {
    #[synchronized]
    fn fifth(id: u64) {}

    #[synchronized]
    fn sixth(id: u64, count: u8) {}
}

fn caller(cart: Cart) -> String {
    cart.add().to_string()
}

fn main() {}
