use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a")]
async fn keyword() {}

#[redis_synchronized(key = "a")]
fn desugared() -> impl Future<Output = ()> {
    async {}
}

#[redis_synchronized(key = "a")]
fn boxed() -> std::pin::Pin<Box<dyn Future<Output = ()>>> {
    Box::pin(async {})
}

fn main() {}
