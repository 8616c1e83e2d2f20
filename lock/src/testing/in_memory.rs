//! Points the global client at a store in memory, for one test at a time.
//!
//! `global()` lends its client for the life of the process, so that client and its threads can never
//! be dropped. Therefore one client and its store serve test after test, and the store is emptied in
//! between. They are replaced only if a test has left the client unfit for the next.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::memory_store::MemoryStore;
use crate::api::client::Client;
use crate::api::global;

/// Locked by the test whose turn it is. The others can sleep for long, so it is not parking_lot's.
static TURN: Mutex<Option<Reused>> = Mutex::new(None);

thread_local!(static HAS_TURN: Cell<bool> = const { Cell::new(false) });

/// What one test leaves for the next.
#[derive(Debug)]
struct Reused {
    store: MemoryStore,
    client: &'static Client,
}

impl Reused {
    fn new() -> Self {
        let store = MemoryStore::new();
        Self { client: Box::leak(Box::new(store.client())), store }
    }

    /// Whether no guard or waiter of an earlier test is left, and no test has shut the client down.
    fn is_fit(&self) -> bool {
        let stats = self.client.stats();
        stats.held == 0 && stats.waiting == 0 && !self.client.is_shut_down()
    }
}

/// Points the global client at an empty store inside this process, until the guard is dropped.
///
/// Tests that call it take turns, so they may use the same keys. Every thread of the process uses the
/// store meanwhile, whatever [`init`](crate::init) or `REDIS_URL` say. The counters of
/// [`Client::stats`] do not start anew.
///
/// ```
/// use redis_synchronized::{Error, redis_synchronized, testing};
///
/// #[redis_synchronized(key = "lock:export")]
/// fn export() -> Result<(), Error> {
///     Ok(())
/// }
///
/// let _memory = testing::in_memory();
/// export()?;
/// # Ok::<(), Error>(())
/// ```
///
/// # Panics
///
/// If this thread already has such a guard, for which it would wait for ever, or as [`MemoryStore::new`].
pub fn in_memory() -> InMemory {
    assert!(
        !HAS_TURN.get(),
        "this thread has called testing::in_memory already, and has its guard"
    );
    // A test that fails poisons the mutex, and must not fail the others.
    let mut turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(unfit) = turn.take_if(|reused| !reused.is_fit()) {
        unfit.client.shutdown(Duration::ZERO);
    }
    let reused = turn.get_or_insert_with(Reused::new);
    let alias = reused.store.alias();
    reused.store.clear();
    global::replace(Some(reused.client));
    HAS_TURN.set(true);
    InMemory { alias, turn }
}

/// A test's turn at the global client. [`in_memory`] makes it.
///
/// ```
/// use redis_synchronized::{ErrorKind, global, testing};
///
/// let memory = testing::in_memory();
/// let mutex = global()?.mutex("lock:export");
///
/// let elsewhere = memory.client().mutex("lock:export").lock()?;
/// assert!(mutex.try_lock()?.is_none());
/// elsewhere.unlock()?;
///
/// memory.stop();
/// assert_eq!(mutex.try_lock().unwrap_err().kind(), ErrorKind::Unavailable);
/// memory.resume();
/// assert!(mutex.try_lock()?.is_some());
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the turn ends when this is dropped: write `let _memory = testing::in_memory();`"]
pub struct InMemory {
    /// The test's other clients come through this, so that none reaches the next test's keys.
    alias: MemoryStore,
    turn: MutexGuard<'static, Option<Reused>>,
}

impl InMemory {
    /// The store's URL, for a client with other settings. It works until this guard is dropped.
    ///
    /// ```
    /// let memory = redis_synchronized::testing::in_memory();
    /// let client = redis_synchronized::Client::builder(&memory.url()).label("rival").connect()?;
    /// # Ok::<(), redis_synchronized::Error>(())
    /// ```
    pub fn url(&self) -> String {
        self.alias.url()
    }

    /// A new client, which contends with the global one as a separate process would.
    ///
    /// # Panics
    ///
    /// If the store is stopped.
    pub fn client(&self) -> Client {
        self.alias.client()
    }

    /// Cuts off every client until [`resume`](Self::resume). The keys stay, and expire as usual.
    pub fn stop(&self) {
        self.stores().for_each(MemoryStore::stop);
    }

    /// Undoes [`stop`](Self::stop).
    pub fn resume(&self) {
        self.stores().for_each(MemoryStore::resume);
    }

    fn stores(&self) -> impl Iterator<Item = &MemoryStore> {
        self.turn.iter().map(|reused| &reused.store).chain([&self.alias])
    }
}

impl Drop for InMemory {
    fn drop(&mut self) {
        global::replace(None);
        self.resume();
        HAS_TURN.set(false);
    }
}
