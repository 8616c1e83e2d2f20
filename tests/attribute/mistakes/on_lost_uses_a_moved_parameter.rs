use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", on_lost = |_, _| name.len())]
fn first(name: String) -> usize {
    name.len()
}

fn main() {}
