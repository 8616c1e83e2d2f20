use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", once = 60)]
fn first() -> bool {
    true
}

#[redis_synchronized(key = "a", once = 60, on_done = None)]
fn second() -> Option<u8> {
    Some(1)
}

#[redis_synchronized(key = "a", once = 60)]
fn third() -> impl Sized {}

#[redis_synchronized(key = "a", once = 60)]
fn fourth<T>(value: T) -> T {
    value
}

fn main() {}
