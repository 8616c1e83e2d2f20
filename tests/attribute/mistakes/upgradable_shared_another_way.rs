use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", upgradable, read)]
fn first() {}

#[redis_synchronized(key = "a", upgradable, permits = 2)]
fn second() {}

struct Job;

#[redis_synchronized(key = "a", permits = 3)]
impl Job {
    #[synchronized(upgradable)]
    fn first(&self) {}
}

#[redis_synchronized(key = "a", upgradable)]
impl Job {
    #[synchronized(permits = 3)]
    fn second(&self) {}
}

fn main() {}
