//! Hears of grants that Redis hands to this client's waiters: one connection for each primary.
//!
//! Waiters poll as well, so all that a missing listener costs is time.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use redis::{Msg, Value, cmd};

use super::Engine;
use super::release::Stub;
use crate::clock::Moment;
use crate::protocol::{self, Key};
use crate::signal::{Bell, spawn};
use crate::wire::{Interrupter, Link, Node};

/// A connection that has been quiet this long is pinged, and given up if it stays quiet.
const QUIET: Duration = Duration::from_secs(1);
/// A listener that no waiter has asked for in this long ends.
const IDLE: Duration = Duration::from_secs(30);
const RECONNECT: Duration = Duration::from_millis(250);
const RETRY_REFUSED: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Listeners {
    /// By the id of the primary.
    posts: Mutex<HashMap<u64, Post>>,
    mailboxes: Arc<Mutex<HashMap<Arc<str>, Arc<Mailbox>>>>,
}

struct Post {
    state: State,
    wanted: Moment,
}

enum State {
    Off {
        until: Moment,
    },
    Starting,
    /// Redis has confirmed the subscription.
    On {
        channel: String,
        socket: Interrupter,
        /// Tells apart the servers that one host name has led to.
        server: Option<Moment>,
    },
}

struct Mailbox {
    /// The node that announced a grant.
    message: Mutex<Option<Arc<Node>>>,
    bell: Bell,
}

/// Says that a token is in use, for as long as it is waited with or held.
pub(super) struct Ticket {
    pub(super) token: Arc<str>,
    mailbox: Arc<Mailbox>,
    mailboxes: Arc<Mutex<HashMap<Arc<str>, Arc<Mailbox>>>>,
}

impl Ticket {
    pub(super) fn take_message(&self) -> Option<Arc<Node>> {
        self.mailbox.message.lock().take()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.mailboxes.lock().remove(&self.token);
    }
}

impl Listeners {
    pub(super) fn ticket(&self, token: Arc<str>, bell: &Bell) -> Ticket {
        let mailbox = Arc::new(Mailbox { message: Mutex::default(), bell: bell.clone() });
        self.mailboxes.lock().insert(Arc::clone(&token), Arc::clone(&mailbox));
        Ticket { token, mailbox, mailboxes: Arc::clone(&self.mailboxes) }
    }

    /// The channel that is subscribed to on the primary of `slot`, or "". Starts a listener there.
    pub(super) fn channel(&self, engine: &Arc<Engine>, slot: u16) -> String {
        let Some(node) = engine.wire.node(slot) else {
            return String::new();
        };
        let now = Moment::now();
        let mut posts = self.posts.lock();
        let post =
            posts.entry(node.id).or_insert(Post { state: State::Off { until: now }, wanted: now });
        post.wanted = now;
        match &post.state {
            State::On { channel, server, .. } if *server == node.dialer.facts.lock().up_since => {
                return channel.clone();
            }
            // On a deposed primary it would hear nothing, and its waiters would count as dead.
            State::On { socket, .. } => socket.interrupt(),
            State::Off { until } if *until <= now => {
                let channel = protocol::channel(&engine.mint.unique_id());
                let deadline = now + engine.wire.config.timeout;
                let listener = Listener { engine: Arc::downgrade(engine), node };
                if spawn("lock-listener", move || listener.run(channel, deadline)).is_ok() {
                    post.state = State::Starting;
                }
            }
            State::Off { .. } | State::Starting => {}
        }
        String::new()
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        for post in self.posts.get_mut().values() {
            if let State::On { socket, .. } = &post.state {
                socket.interrupt();
            }
        }
    }
}

/// One connection's thread. When it ends, the next poll starts another.
struct Listener {
    engine: Weak<Engine>,
    node: Arc<Node>,
}

impl Listener {
    fn run(self, channel: String, deadline: Moment) {
        let subscribed = self.node.dialer.dial(deadline).ok().and_then(|mut link| {
            link.push(cmd("SUBSCRIBE").arg(&channel));
            Some((link.exchange(1, deadline).ok()?.pop()?, link))
        });
        let rest = match subscribed {
            Some((Value::ServerError(_), _)) => RETRY_REFUSED,
            Some((_, mut link)) => {
                let (socket, server) = (link.interrupter(), self.node.dialer.facts.lock().up_since);
                self.update(|post| post.state = State::On { channel, socket, server });
                self.listen(&mut link);
                RECONNECT
            }
            None => RECONNECT,
        };
        self.update(|post| post.state = State::Off { until: Moment::after(rest) });
    }

    fn update<T>(&self, change: impl FnOnce(&mut Post) -> T) -> Option<T> {
        self.engine.upgrade()?.listeners.posts.lock().get_mut(&self.node.id).map(change)
    }

    fn listen(&self, link: &mut Link) -> Option<()> {
        let mut pinged = false;
        loop {
            match link.receive(Moment::after(QUIET)) {
                Ok(value) => {
                    pinged = false;
                    if let Some(message) = Msg::from_owned_value(value) {
                        self.deliver(&self.engine.upgrade()?, message.get_payload_bytes());
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::TimedOut && !pinged => {
                    // Redis skips a waiter whose subscription has died, so the waiter must know.
                    let unused = self.update(|post| post.wanted.elapsed())?;
                    pinged = unused < QUIET;
                    if pinged {
                        link.push(&cmd("PING"));
                        link.exchange(0, Moment::after(QUIET)).ok()?;
                    } else if unused > IDLE {
                        return None;
                    }
                }
                Err(_) => return None,
            }
        }
    }

    fn deliver(&self, engine: &Arc<Engine>, message: &[u8]) {
        let Some((token, key)) = str::from_utf8(message).ok().and_then(protocol::read_grant) else {
            return;
        };
        let mailbox = engine.listeners.mailboxes.lock().get(token).cloned();
        match mailbox {
            Some(mailbox) => {
                *mailbox.message.lock() = Some(Arc::clone(&self.node));
                mailbox.bell.ring();
            }
            None => {
                let stub = Stub::unclaimed(Key::unchecked("", key), token.into(), Duration::ZERO);
                engine.keeper.release_later(engine, stub);
            }
        }
    }
}
