use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", once = 60, read)]
fn first() {}

#[redis_synchronized(key = "a", once = 60, upgradable)]
fn second() {}

#[redis_synchronized(key = "a", once = 60, permits = 2)]
fn third() {}

struct Job;

#[redis_synchronized(key = "a", once = 60)]
impl Job {
    #[synchronized(read)]
    fn first(&self) {}
}

fn main() {}
