//! Which types may cross threads. It follows from their private fields, so a change there could
//! alter it unnoticed. These checks run in the compiler.

use redis_synchronized::{
    Cancel, Client, ClientBuilder, Error, Guard, Listing, Mutex, OwnedGuard, RwLock, Semaphore,
    Status, Watch,
};

const fn assert_send_and_sync<T: Send + Sync>() {}

const _: () = {
    assert_send_and_sync::<Cancel>();
    assert_send_and_sync::<Client>();
    assert_send_and_sync::<ClientBuilder>();
    assert_send_and_sync::<Error>();
    assert_send_and_sync::<Listing>();
    assert_send_and_sync::<Mutex>();
    assert_send_and_sync::<OwnedGuard>();
    assert_send_and_sync::<RwLock>();
    assert_send_and_sync::<Semaphore>();
    assert_send_and_sync::<Status>();
    assert_send_and_sync::<Watch>();
};

/// Every type implements this with `()`. One that is `Send` or `Sync` implements it a second time,
/// and then the compiler cannot infer `Which`.
trait NeitherSendNorSync<Which> {
    const CHECK: () = ();
}

struct IsSend;
struct IsSync;

impl<T> NeitherSendNorSync<()> for T {}
impl<T: Send> NeitherSendNorSync<IsSend> for T {}
impl<T: Sync> NeitherSendNorSync<IsSync> for T {}

// Re-entry is counted for each thread, so a guard must stay on the thread that took it.
const _: () = <Guard as NeitherSendNorSync<_>>::CHECK;
