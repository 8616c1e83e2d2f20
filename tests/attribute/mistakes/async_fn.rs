use redis_synchronized::redis_synchronized;

#[redis_synchronized(key = "a")]
async fn keyword() {}

#[redis_synchronized(key = "a")]
fn desugared() -> impl Future<Output = ()> {
    async {}
}

fn main() {}
