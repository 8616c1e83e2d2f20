use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", gaurd = guard)]
fn misspelt() -> bool {
    guard.is_held()
}

fn caller() -> bool {
    misspelt()
}

fn main() {}
