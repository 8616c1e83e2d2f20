use redis_synchronized::redis_synchronized;

struct Cart {
    id: u64,
}

#[redis_synchronized(key = "a")]
impl Cart {
    fn add(&self) {}
}

fn caller(cart: Cart) {
    cart.add();
}

fn main() {}
