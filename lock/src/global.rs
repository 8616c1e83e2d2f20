//! The client that the attribute uses unless it is given one.

use crate::client::{Client, ClientBuilder};
use crate::error::{Error, ErrorKind};
use crate::lazy::{Lazy, WaitLimit};

static GLOBAL: Lazy<Client> = Lazy::new();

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
/// [`ErrorKind::Usage`] if there already is one: locks on two servers would not exclude each other.
pub fn init(client: Client) -> Result<(), Error> {
    let message = "the global client is already set; call init once, before any lock is taken";
    GLOBAL.value.set(client).map_err(|_| Error::of(ErrorKind::Usage, message))
}

/// The global client. Without [`init`], the first use connects as [`ClientBuilder::from_env`] says.
///
/// # Errors
/// As for [`Client::connect`]. A failure is not remembered, so the next call tries again.
pub fn global() -> Result<&'static Client, Error> {
    within(&mut WaitLimit::new(None))
}

#[inline]
pub(crate) fn within(limit: &mut WaitLimit) -> Result<&'static Client, Error> {
    GLOBAL.get(limit, |deadline| ClientBuilder::from_env()?.connect_by(deadline))
}
