use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a", on_done = ())]
fn first() {}

struct Job;

#[redis_synchronized(key = "a", on_done = ())]
impl Job {
    #[synchronized]
    fn first(&self) {}

    #[synchronized]
    fn second(&self) {}
}

fn main() {}
