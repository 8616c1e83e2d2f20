use redis_synchronized::synchronized;

struct Cart;

impl Cart {
    #[synchronized(guard = guard)]
    fn add(&self) -> bool {
        guard.is_held()
    }
}

fn caller() -> bool {
    Cart.add()
}

fn main() {}
