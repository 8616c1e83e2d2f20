//! Runs the real scripts on a scratch key, since only that shows what a server or an ACL allows.

use std::collections::BTreeSet;
use std::slice;
use std::time::Duration;

use redis::{Arg, Value, cmd};

use crate::clock::BootInstant;
use crate::error::{Error, ErrorKind};
use crate::lease::ClientShared;
use crate::protocol::{self, Grant, Key, Mode, Snapshot, Step, WaitForEdge};
use crate::transport::{Connection, Node, Request, Route};

const TTL: Duration = Duration::from_secs(10);
/// Enough names to hit a primary that owns a single slot.
const NAMES: usize = 1 << 19;

pub(super) struct ScriptProbe<'a> {
    client_shared: &'a ClientShared,
    node: &'a Node,
    key: Key,
    channel: String,
}

impl<'a> ScriptProbe<'a> {
    pub(super) fn new(
        client_shared: &'a ClientShared,
        node: &'a Node,
        prefix: &str,
    ) -> Result<Self, Error> {
        let ClientShared { transport, tokens, .. } = client_shared;
        for _ in 0..NAMES {
            let id = tokens.unique_id();
            let key = Key::new(&transport.config.prefix, &format!("{prefix}doctor:{id}"))?;
            if transport.node(key.slot).is_none_or(|owner| owner.id == node.id) {
                return Ok(Self { client_shared, node, key, channel: protocol::channel(&id) });
            }
        }
        let message = "no key with this prefix belongs to this primary";
        Err(Error::of(ErrorKind::Config, message))
    }

    /// The outer error is why locks do not work, the inner one why no message tells of a grant.
    pub(super) fn run(self) -> Result<Result<(), Error>, Error> {
        let requests = self.requests();
        let erase = self.erasure(&requests);
        // First, so that nothing is written that could not be taken back.
        self.send(&erase)?;
        // Scripts that the server has cached would hide that `EVAL` is denied.
        self.send(&Request::plain(&["EVAL", "return 1", "0"]))?;
        let subscriber = self.subscribe();
        let probed = requests.iter().try_for_each(|request| self.send(request));
        probed.and(self.send(&erase))?;
        Ok(subscriber.and_then(|mut connection| {
            let message = connection.receive(self.deadline());
            message.map(drop).map_err(|_| pubsub_error("no message came"))
        }))
    }

    /// One life of a lock, through every script and every kind of hold.
    fn requests(&self) -> Vec<Request> {
        let (key, token) = (&self.key, |mode| self.client_shared.tokens.token(mode, TTL));
        let [first, second, sleeper, writer] = [Mode::Exclusive; 4].map(token);
        let reader = token(Mode::Read);
        let grant = Grant { ttl: TTL, length: TTL };
        let acquire = |token: &str, step| protocol::acquire(key, token, grant, &self.channel, step);
        let release = |token: &str| protocol::release(key, token, Duration::ZERO, true);
        let mut requests = vec![
            protocol::take(key, &first, grant),
            protocol::renew(key, &first, TTL),
            protocol::fence(key, &first, None),
            WaitForEdge::query(key),
            acquire(&second, Step::Join),
            Snapshot::query(key, 1),
            protocol::release_uncontended(key, &first),
            release(&first),
            acquire(&second, Step::Poll),
            protocol::sleep(key, &second, &sleeper, ""),
            acquire(&writer, Step::Try),
            protocol::notify(key, &writer, 1),
            protocol::wake(key, &sleeper),
            release(&sleeper),
            protocol::downgrade(key, &writer),
            acquire(&reader, Step::Try),
            protocol::renew_shared(key, &reader, TTL),
            Snapshot::query(key, 1),
            release(&reader),
            release(&writer),
        ];
        let permits = [Mode::Permits(2); 3].map(token);
        requests.extend(permits.iter().map(|permit| acquire(permit, Step::Try)));
        requests
    }

    /// Deletes every key that `requests` name. They all start with the lock's, and share its slot.
    fn erasure(&self, requests: &[Request]) -> Request {
        let arguments = requests.iter().flat_map(|it| it.command.args_iter());
        let keys = arguments.filter_map(|argument| match argument {
            Arg::Simple(word) if word.starts_with(self.key.name().as_bytes()) => Some(word),
            _ => None,
        });
        let keys: BTreeSet<_> = keys.collect();
        keys.into_iter().fold(Request::plain(&["DEL"]), Request::arg)
    }

    fn subscribe(&self) -> Result<Connection, Error> {
        let mut connection = self.node.dialer.dial(self.deadline())?;
        connection.push(cmd("SUBSCRIBE").arg(&self.channel));
        match connection.exchange(1, self.deadline()).as_deref() {
            Ok([Value::ServerError(_)]) | Err(_) => Err(pubsub_error("SUBSCRIBE was refused")),
            Ok(_) => Ok(connection),
        }
    }

    fn send(&self, request: &Request) -> Result<(), Error> {
        let requests = slice::from_ref(request);
        let mut outcomes = self.node.send(requests, &mut Route::Pool, self.deadline());
        let outcome = outcomes.remove(0).map(drop);
        outcome.map_err(|failure| failure.error.about(self.key.as_str()))
    }

    fn deadline(&self) -> BootInstant {
        BootInstant::after(self.client_shared.transport.config.timeout)
    }
}

fn pubsub_error(cause: &str) -> Error {
    Error::of(ErrorKind::Config, cause)
}
