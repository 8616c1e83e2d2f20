//! Which types may cross threads, and a `catch_unwind`. It follows from their private fields, so a change there could
//! alter it unnoticed. These checks run in the compiler.

use std::panic::{RefUnwindSafe, UnwindSafe};

use redis_synchronized::{
    Barrier, Cancel, Client, ClientBuilder, Error, Guard, Latch, Listing, LockOptions, Member,
    Mutex, Once, OwnedGuard, RwLock, Semaphore, Status, Watch,
};

const fn assert_send_and_sync<T: Send + Sync>() {}

const _: () = {
    assert_send_and_sync::<Barrier>();
    assert_send_and_sync::<Cancel>();
    assert_send_and_sync::<Client>();
    assert_send_and_sync::<ClientBuilder>();
    assert_send_and_sync::<Error>();
    assert_send_and_sync::<Latch>();
    assert_send_and_sync::<Listing>();
    assert_send_and_sync::<LockOptions>();
    assert_send_and_sync::<Member>();
    assert_send_and_sync::<Mutex>();
    assert_send_and_sync::<Once>();
    assert_send_and_sync::<OwnedGuard>();
    assert_send_and_sync::<RwLock>();
    assert_send_and_sync::<Semaphore>();
    assert_send_and_sync::<Status>();
    assert_send_and_sync::<Watch>();
};

const fn assert_unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}

// The attribute panics where it cannot return an error, so programs catch panics around locks.
const _: () = {
    assert_unwind_safe::<Barrier>();
    assert_unwind_safe::<Cancel>();
    assert_unwind_safe::<Client>();
    assert_unwind_safe::<Latch>();
    assert_unwind_safe::<Mutex>();
    assert_unwind_safe::<Once>();
    assert_unwind_safe::<RwLock>();
    assert_unwind_safe::<Semaphore>();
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
