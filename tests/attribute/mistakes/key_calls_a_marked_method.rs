use redis_synchronized::redis_synchronized;

struct Cart(u64);

#[redis_synchronized(key = "a:{self.id()}")]
impl Cart {
    #[synchronized]
    fn id(&self) -> u64 {
        self.0
    }
}

fn main() {}
