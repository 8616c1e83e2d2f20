use redis_synchronized::redis_synchronized;

#[async_trait::async_trait]
trait Job {
    #[redis_synchronized(key = "a")]
    async fn run(&self) {}
}

fn main() {}
