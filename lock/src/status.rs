//! Seeing who holds what, and freeing a lock that is stuck.

use std::collections::HashSet;
use std::fmt;
use std::iter::zip;
use std::sync::Arc;
use std::time::Duration;

use redis::Value;

use crate::client::Client;
use crate::clock::BootInstant;
use crate::error::{Error, ErrorKind};
use crate::lease::ClientShared;
use crate::protocol::{self, Key, KeyValue, Mode, Party, Snapshot, is_yes};
use crate::transport::{Node, Outcome, Request, Route};

/// The most holders and the most waiters that a [`Status`] lists.
const LISTED: usize = 1000;
const KEYS_PER_SCAN: &str = "2000";

/// What is at a lock's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Nothing.
    Free,
    /// A lease of this library.
    Held(Mode),
    /// The holder has left, and its `min_hold` keeps the key taken.
    MinHold,
    /// Something else that expires: another client's lock, or cached data.
    Foreign,
    /// Something with no expiry, which cannot be locked.
    Data,
}

/// One holder of a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Who it is.
    pub party: Party,
    /// When its hold ends unless it is renewed.
    pub remaining: Duration,
    token: String,
}

/// A lock at one instant, from [`Client::status`] or [`Client::list`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Without the client's prefix.
    pub key: String,
    /// What is at the key.
    pub state: State,
    /// When the key expires unless it is renewed.
    pub remaining: Option<Duration>,
    /// At most 1,000. Empty for a foreign holder.
    pub holders: Vec<Holder>,
    /// The head of the queue, at most 1,000, in order. Threads that wait behind another thread of
    /// their own process are not in Redis.
    pub waiters: Vec<Party>,
    /// The length of the whole queue.
    pub queued: usize,
    /// How many threads wait for a notification.
    pub sleeping: usize,
}

impl Status {
    fn of(key: &Key, snapshot: Snapshot) -> Self {
        let Snapshot { value, left, members, queue, queued, asleep } = snapshot;
        let remaining = u64::try_from(left).ok().map(Duration::from_millis);
        let (state, alone) = match KeyValue::of(&value) {
            _ if left == -2 => (State::Free, None),
            _ if left == -1 => (State::Data, None),
            KeyValue::Holder(party) => (State::Held(party.mode), Some(party)),
            KeyValue::MinHold(party) => (State::MinHold, Some(party)),
            KeyValue::Group(mode) => (State::Held(mode), None),
            KeyValue::Foreign => (State::Foreign, None),
        };
        let alone = alone.zip(remaining).map(|(party, remaining)| Holder {
            party,
            remaining,
            token: value,
        });
        let members = members.into_iter().filter_map(|(token, left)| {
            Some(Holder {
                party: Party::of(&token)?,
                remaining: Duration::from_millis(left),
                token,
            })
        });
        let holders = alone.into_iter().chain(members).collect();
        let waiters = queue.iter().filter_map(|token| Party::of(token)).collect();
        Self {
            key: key.as_str().to_owned(),
            state,
            remaining,
            holders,
            waiters,
            queued,
            sleeping: asleep,
        }
    }
}

impl Client {
    /// Who holds `key` and who waits for it. It changes nothing.
    ///
    /// ```
    /// # use redis_synchronized::{Mode, State};
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// let _guard = client.mutex("lock:report").lock()?;
    /// let status = client.status("lock:report")?;
    /// assert_eq!(status.state, State::Held(Mode::Exclusive));
    /// assert_eq!(status.holders[0].party.pid, std::process::id());
    /// # Ok::<(), redis_synchronized::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::Usage`] for a bad key, or why Redis gave no answer.
    pub fn status(&self, key: impl AsRef<str>) -> Result<Status, Error> {
        let transport = &self.client_shared()?.transport;
        let key = Key::new(&transport.config.prefix, key.as_ref())?;
        let reply =
            transport.call(&Snapshot::query(&key, LISTED), BootInstant::NEVER).map_err(Error::from);
        let snapshot = reply.and_then(Snapshot::of).map_err(|error| error.about(key.as_str()))?;
        Ok(Status::of(&key, snapshot))
    }

    /// This library's locks whose keys start with `prefix`, which is plain text, on every shard.
    ///
    /// It reads the whole key space with `SCAN`, a page at a time and in no order. Other clients'
    /// locks are left out, since they look like any cached string.
    ///
    /// ```
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// let _guard = client.mutex_all(["job:a", "job:b", "other"]).lock()?;
    /// let mut found = 0;
    /// for page in client.list("job:")? {
    ///     found += page?.locks.len();
    /// }
    /// assert_eq!(found, 2);
    /// # Ok::<(), redis_synchronized::Error>(())
    /// ```
    ///
    /// # Errors
    /// Why Redis gave no answer. A page that fails ends its server's part of the listing.
    pub fn list(&self, prefix: &str) -> Result<Listing, Error> {
        let client_shared = Arc::clone(self.client_shared()?);
        let mut pattern = String::new();
        for character in client_shared.transport.config.prefix.chars().chain(prefix.chars()) {
            pattern.extend(r"*?[]\".contains(character).then_some('\\'));
            pattern.push(character);
        }
        pattern.push('*');
        Ok(Listing {
            nodes: client_shared.transport.primaries(),
            client_shared,
            pattern,
            cursor: "0".into(),
            seen: HashSet::new(),
        })
    }

    /// Removes the holders that `seen` lists, or its `min_hold`, and serves the next waiter.
    /// Returns whether any was still there. A holder that came since is left alone.
    ///
    /// A holder that is alive works on unlocked until its next renewal tells it of the loss.
    ///
    /// ```
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// let stuck = client.mutex("lock:report").lock()?;
    /// assert!(client.force_unlock(&client.status("lock:report")?)?);
    /// assert!(stuck.unlock().is_err());
    /// # Ok::<(), redis_synchronized::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::Usage`] for a key that this library did not write, which could be data.
    pub fn force_unlock(&self, seen: &Status) -> Result<bool, Error> {
        if matches!(seen.state, State::Foreign | State::Data) {
            let message =
                "this library did not write the key, so it could be data; it was left alone";
            return Err(Error::new(ErrorKind::Usage, &seen.key, message));
        }
        let transport = &self.client_shared()?.transport;
        let key = Key::new(&transport.config.prefix, &seen.key)?;
        // A holder's last word may have reached only a majority of a quorum.
        let values = seen.holders.iter().flat_map(|holder| match transport.is_quorum() {
            true => protocol::held_and_kept(&holder.token).into(),
            false => vec![holder.token.clone()],
        });
        let requests: Vec<_> =
            values.map(|it| protocol::release(&key, &it, Duration::ZERO, false)).collect();
        let mut outcomes =
            transport.send(&requests, &mut Route::Pool, BootInstant::NEVER).into_iter();
        outcomes.try_fold(false, |any, outcome| {
            Ok(is_yes(&outcome.map_err(|it| it.error.about(&seen.key))?) || any)
        })
    }
}

/// One step of a [`Listing`]. It may hold no locks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The locks found in this step.
    pub locks: Vec<Status>,
    /// How many matching keys were looked at in this step.
    pub scanned: usize,
    /// One refusal for each key that this ACL user may not inspect, and that may be a lock.
    pub denied: Vec<Error>,
}

/// The pages of [`Client::list`].
#[must_use = "nothing is read until it is iterated"]
pub struct Listing {
    client_shared: Arc<ClientShared>,
    /// The servers that are left. The last is being read.
    nodes: Vec<Arc<Node>>,
    pattern: String,
    cursor: String,
    /// `SCAN` may give a key twice, and so do the members of a quorum.
    seen: HashSet<String>,
}

impl Listing {
    fn page(&mut self, node: &Node) -> Result<Page, Error> {
        let transport = &self.client_shared.transport;
        let deadline = || BootInstant::after(transport.config.timeout);
        let cursor = std::mem::replace(&mut self.cursor, "0".into());
        let scan =
            ["SCAN", &cursor, "MATCH", &self.pattern, "COUNT", KEYS_PER_SCAN, "TYPE", "string"];
        let (cursor, names): (String, Vec<Vec<u8>>) = node.ask(&scan, deadline())?;
        let scanned = names.len();

        let names = names.into_iter().filter_map(|name| String::from_utf8(name).ok());
        let names: Vec<_> = names.filter(|name| !protocol::is_helper(name)).collect();
        let last = (protocol::MAGIC.len() - 1).to_string();
        let heads: Vec<_> =
            names.iter().map(|name| Request::plain(&["GETRANGE", name, "0", &last])).collect();
        let heads = node.send(&heads, &mut Route::Pool, deadline());
        // The head is only a short cut past data. Where it cannot be read, the script decides.
        let is_data = |head: &Outcome| matches!(head, Ok(Value::BulkString(head)) if head != protocol::MAGIC.as_bytes());
        let prefix = &transport.config.prefix;
        let keys: Vec<_> = zip(&names, &heads)
            .filter(|(_, head)| !is_data(head))
            .filter_map(|(name, _)| name.strip_prefix(prefix))
            .filter(|&key| self.seen.insert(key.to_owned()))
            .map(|key| Key::unchecked(prefix, key))
            .collect();

        let queries: Vec<_> = keys.iter().map(|key| Snapshot::query(key, LISTED)).collect();
        let (mut locks, mut denied) = (Vec::with_capacity(keys.len()), Vec::new());
        for (key, reply) in
            zip(&keys, transport.send(&queries, &mut Route::Pool, BootInstant::NEVER))
        {
            match reply.map_err(|failure| failure.error.about(key.as_str())) {
                Ok(reply) => locks.push(Status::of(key, Snapshot::of(reply)?)),
                // `SCAN` also gives keys outside an ACL user's patterns.
                Err(error) if error.kind() == ErrorKind::Config => denied.push(error),
                Err(error) => return Err(error),
            }
        }
        locks.retain(|status| matches!(status.state, State::Held(_) | State::MinHold));
        self.cursor = cursor;
        Ok(Page { locks, scanned, denied })
    }
}

impl Iterator for Listing {
    type Item = Result<Page, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let page = self.page(&Arc::clone(self.nodes.last()?));
        if self.cursor == "0" {
            self.nodes.pop();
        }
        Some(page)
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").field("pattern", &self.pattern).finish_non_exhaustive()
    }
}
