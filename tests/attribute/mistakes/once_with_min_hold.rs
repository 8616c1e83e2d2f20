use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", once = 60, min_hold = 5)]
fn first() {}

struct Job;

#[redis_synchronized(key = "a", once = 60)]
impl Job {
    #[synchronized(min_hold = 5)]
    fn first(&self) {}
}

fn main() {}
