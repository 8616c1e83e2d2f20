use redis_synchronized::redis_synchronized;

trait Job {
    #[redis_synchronized(key = "a")]
    fn run(&self);
}

impl Job for () {
    fn run(&self) {}
}

fn main() {}
