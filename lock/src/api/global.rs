//! The client that the attribute uses unless it is given one.

#[cfg(feature = "memory")]
use std::sync::OnceLock;

#[cfg(feature = "memory")]
use parking_lot::Mutex;

use super::builder::ClientBuilder;
use super::client::Client;
use crate::base::{Error, LazyDeadline};
use crate::client::Lazy;

static GLOBAL: Lazy<Client> = Lazy::new();

/// The client that a test has put in its place. A program that never does so takes no mutex for it.
#[cfg(feature = "memory")]
static REPLACEMENT: OnceLock<Mutex<Option<&'static Client>>> = OnceLock::new();

/// Sets the global client, before its first use.
///
/// ```
/// # let server = redis_synchronized::testing::Server::start();
/// # let url = server.url();
/// use redis_synchronized::Client;
///
/// redis_synchronized::init(Client::builder(&url).label("billing").connect()?)?;
/// redis_synchronized::global()?.mutex("lock:invoices").lock()?.unlock()?;
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
///
/// # Errors
/// [`Usage`](crate::ErrorKind::Usage) if there already is one: locks on two servers would not
/// exclude each other.
pub fn init(client: Client) -> Result<(), Error> {
    let message = "the global client is already set; call init once, before any lock is taken";
    GLOBAL.set(client).map_err(|_| Error::usage(message))
}

/// The global client. Without [`init`], the first use connects as [`ClientBuilder::from_env`] says.
///
/// # Errors
/// As for [`Client::connect`]. A failure is not remembered, so the next call tries again.
pub fn global() -> Result<&'static Client, Error> {
    global_within(&mut LazyDeadline::NotStarted(None))
}

/// [`global`] for a call whose `wait` the first connection counts towards.
#[inline]
pub(crate) fn global_within(deadline: &mut LazyDeadline) -> Result<&'static Client, Error> {
    #[cfg(feature = "memory")]
    if let Some(client) = REPLACEMENT.get().and_then(|replacement| *replacement.lock()) {
        return Ok(client);
    }
    GLOBAL.get_or_connect(deadline, |deadline| ClientBuilder::from_env()?.connect_by(deadline))
}

/// Has `client` stand in for the global client. `None` ends that.
#[cfg(feature = "memory")]
pub(crate) fn replace(client: Option<&'static Client>) {
    *REPLACEMENT.get_or_init(Mutex::default).lock() = client;
}
