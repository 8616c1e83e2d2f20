use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", permits = 3, weight = 0)]
fn first() {}

#[redis_synchronized(key = "a", permits = 3, weight = 4)]
fn second() {}

struct Job;

#[redis_synchronized(key = "a", permits = 3)]
impl Job {
    #[synchronized(weight = 4)]
    fn first(&self) {}
}

fn main() {}
