//! Hears of grants that Redis hands to this client's waiters: one connection for each primary.
//!
//! Waiters poll as well, so all that a missing listener costs is time.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use redis::{Msg, Value, cmd};

use super::ClientShared;
use super::release::PendingRelease;
use crate::clock::BootInstant;
use crate::park::{Parker, spawn};
use crate::protocol::{self, Key};
use crate::transport::{Connection, Interrupter, Node};

/// A connection that has been quiet this long is pinged, and given up if it stays quiet.
const QUIET: Duration = Duration::from_secs(1);
/// A listener that no waiter has asked for in this long ends.
const IDLE: Duration = Duration::from_secs(30);
const RECONNECT: Duration = Duration::from_millis(250);
const RETRY_REFUSED: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Subscribers {
    /// By the id of the primary.
    entries: Mutex<HashMap<u64, SubscriberEntry>>,
    mailboxes: Arc<Mutex<HashMap<Arc<str>, Arc<Mailbox>>>>,
}

struct SubscriberEntry {
    state: State,
    wanted: BootInstant,
}

enum State {
    Off {
        until: BootInstant,
    },
    Starting,
    /// Redis has confirmed the subscription.
    On {
        channel: String,
        socket: Interrupter,
        /// Tells apart the servers that one host name has led to.
        server: Option<BootInstant>,
    },
}

struct Mailbox {
    /// The node that announced a grant.
    message: Mutex<Option<Arc<Node>>>,
    parker: Parker,
}

/// Says that a token is in use, for as long as it is waited with or held.
pub(super) struct GrantReceiver {
    pub(super) token: Arc<str>,
    mailbox: Arc<Mailbox>,
    mailboxes: Arc<Mutex<HashMap<Arc<str>, Arc<Mailbox>>>>,
}

impl GrantReceiver {
    pub(super) fn take_message(&self) -> Option<Arc<Node>> {
        self.mailbox.message.lock().take()
    }
}

impl Drop for GrantReceiver {
    fn drop(&mut self) {
        self.mailboxes.lock().remove(&self.token);
    }
}

impl Subscribers {
    pub(super) fn receiver(&self, token: Arc<str>, parker: &Parker) -> GrantReceiver {
        let mailbox = Arc::new(Mailbox { message: Mutex::default(), parker: parker.clone() });
        self.mailboxes.lock().insert(Arc::clone(&token), Arc::clone(&mailbox));
        GrantReceiver { token, mailbox, mailboxes: Arc::clone(&self.mailboxes) }
    }

    /// The channel that is subscribed to on the primary of `slot`, or "". Starts a listener there.
    pub(super) fn channel(&self, client_shared: &Arc<ClientShared>, slot: u16) -> String {
        let Some(node) = client_shared.transport.node(slot) else {
            return String::new();
        };
        let now = BootInstant::now();
        let mut entries = self.entries.lock();
        let entry = entries
            .entry(node.id)
            .or_insert(SubscriberEntry { state: State::Off { until: now }, wanted: now });
        entry.wanted = now;
        match &entry.state {
            State::On { channel, server, .. }
                if *server == node.dialer.server_info.lock().up_since =>
            {
                return channel.clone();
            }
            // On a deposed primary it would hear nothing, and its waiters would count as dead.
            State::On { socket, .. } => socket.interrupt(),
            State::Off { until } if *until <= now => {
                let channel = protocol::channel(&client_shared.tokens.unique_id());
                let deadline = now + client_shared.transport.config.timeout;
                let subscriber = Subscriber { client_shared: Arc::downgrade(client_shared), node };
                if spawn("lock-subscriber", move || subscriber.run(channel, deadline)).is_ok() {
                    entry.state = State::Starting;
                }
            }
            State::Off { .. } | State::Starting => {}
        }
        String::new()
    }
}

impl Drop for Subscribers {
    fn drop(&mut self) {
        for entry in self.entries.get_mut().values() {
            if let State::On { socket, .. } = &entry.state {
                socket.interrupt();
            }
        }
    }
}

/// One connection's thread. When it ends, the next poll starts another.
struct Subscriber {
    client_shared: Weak<ClientShared>,
    node: Arc<Node>,
}

impl Subscriber {
    fn run(self, channel: String, deadline: BootInstant) {
        let subscribed = self.node.dialer.dial(deadline).ok().and_then(|mut connection| {
            connection.push(cmd("SUBSCRIBE").arg(&channel));
            Some((connection.exchange(1, deadline).ok()?.pop()?, connection))
        });
        let rest = match subscribed {
            Some((Value::ServerError(_), _)) => RETRY_REFUSED,
            Some((_, mut connection)) => {
                let (socket, server) =
                    (connection.interrupter(), self.node.dialer.server_info.lock().up_since);
                self.update(|entry| entry.state = State::On { channel, socket, server });
                self.listen(&mut connection);
                RECONNECT
            }
            None => RECONNECT,
        };
        self.update(|entry| entry.state = State::Off { until: BootInstant::after(rest) });
    }

    fn update<T>(&self, change: impl FnOnce(&mut SubscriberEntry) -> T) -> Option<T> {
        self.client_shared.upgrade()?.subscribers.entries.lock().get_mut(&self.node.id).map(change)
    }

    fn listen(&self, connection: &mut Connection) -> Option<()> {
        let mut pinged = false;
        loop {
            match connection.receive(BootInstant::after(QUIET)) {
                Ok(value) => {
                    pinged = false;
                    if let Some(message) = Msg::from_owned_value(value) {
                        self.deliver(&self.client_shared.upgrade()?, message.get_payload_bytes());
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::TimedOut && !pinged => {
                    // Redis skips a waiter whose subscription has died, so the waiter must know.
                    let unused = self.update(|entry| entry.wanted.elapsed())?;
                    pinged = unused < QUIET;
                    if pinged {
                        connection.push(&cmd("PING"));
                        connection.exchange(0, BootInstant::after(QUIET)).ok()?;
                    } else if unused > IDLE {
                        return None;
                    }
                }
                Err(_) => return None,
            }
        }
    }

    fn deliver(&self, client_shared: &Arc<ClientShared>, message: &[u8]) {
        let Some((token, key)) = str::from_utf8(message).ok().and_then(protocol::read_grant) else {
            return;
        };
        let mailbox = client_shared.subscribers.mailboxes.lock().get(token).cloned();
        match mailbox {
            Some(mailbox) => {
                *mailbox.message.lock() = Some(Arc::clone(&self.node));
                mailbox.parker.unpark();
            }
            None => {
                let release = PendingRelease::unclaimed(
                    Key::unchecked("", key),
                    token.into(),
                    Duration::ZERO,
                );
                client_shared.renewer.release_later(client_shared, release);
            }
        }
    }
}
