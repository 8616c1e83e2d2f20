//! Hears of the locks that Redis hands to this client's waiters: one thread and one connection for
//! each primary, from the first wait there.
//!
//! Waiters poll as well, so a missing subscriber costs only time. A subscriber that has died
//! unnoticed costs more: Redis skips a waiter that names a channel which nobody is subscribed to. So
//! waiters name the channel only once Redis has confirmed it, and the thread pings while they do.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::pending_release::PendingRelease;
use super::receiver::GrantReceivers;
use super::renewer::Renewer;
use crate::base::{Backoff, Key};
use crate::connection::{Node, NodeId, PubSub, SubscribeError};
use crate::protocol::{Message, Store};
use crate::safety::Run;
use crate::sys::{Background, BootInstant, Interrupter};

/// A connection that has been quiet for this long is pinged, and given up if it stays quiet as long.
const PING_AFTER: Duration = Duration::from_secs(1);
/// A subscription that no waiter has asked for in this long ends.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const AFTER_FAILURE: Backoff = Backoff::Fixed(Duration::from_millis(250));
/// A refusal is a matter of permissions, which seldom change.
const AFTER_REFUSAL: Backoff = Backoff::Fixed(Duration::from_secs(10));

/// One client's subscriptions. Dropping it ends their threads.
pub(crate) struct Subscriber {
    store: Arc<Store>,
    renewer: Renewer,
    pub(crate) receivers: GrantReceivers,
    subscriptions: Mutex<HashMap<NodeId, Subscription>>,
}

/// The subscription on one primary.
struct Subscription {
    state: SubscriptionState,
    /// When a waiter last asked for the channel.
    last_wanted: BootInstant,
}

/// How far a [`Subscription`] has come.
enum SubscriptionState {
    /// It has no thread. The first waiter after `retry_at` starts one.
    Off {
        retry_at: BootInstant,
    },
    Connecting,
    Confirmed {
        channel: String,
        socket: Interrupter,
        run: Run,
    },
}

impl Subscriber {
    pub(super) fn new(store: Arc<Store>, renewer: Renewer) -> Self {
        Self {
            store,
            renewer,
            receivers: GrantReceivers::default(),
            subscriptions: Mutex::default(),
        }
    }

    /// The confirmed channel on the primary of `key`. If there is none, this starts to subscribe
    /// in the background, for a later call to find.
    pub(crate) fn channel(self: &Arc<Self>, key: &Key) -> Option<String> {
        let (primary, now) = (self.store.servers.owner(key.slot())?, BootInstant::now());
        let mut subscriptions = self.subscriptions.lock();
        let off =
            Subscription { state: SubscriptionState::Off { retry_at: now }, last_wanted: now };
        let subscription = subscriptions.entry(primary.id).or_insert(off);
        subscription.last_wanted = now;
        match &subscription.state {
            SubscriptionState::Confirmed { channel, run, socket } => {
                if *run == primary.run() {
                    return Some(channel.clone());
                }
                // The address leads to another server now, which does not see this subscription.
                socket.interrupt();
            }
            SubscriptionState::Off { retry_at } if *retry_at <= now => {
                let thread = SubscriberThread { subscriber: Arc::downgrade(self), primary };
                let (name, deadline) =
                    (Message::new_channel(&self.store.tokens), now + self.store.config.timeout);
                if Background::Subscriber.spawn(move || thread.run(name, deadline)).is_ok() {
                    subscription.state = SubscriptionState::Connecting;
                }
            }
            SubscriptionState::Off { .. } | SubscriptionState::Connecting => {}
        }
        None
    }

    fn deliver(&self, message: Message, from: &Arc<Node>) {
        match message {
            Message::Prompt(token) => self.receivers.prompt(&token),
            Message::HandOver { token, key } => {
                if !self.receivers.deliver(&token, from) {
                    // Its waiter has given up, and the lock would stay taken for a whole `ttl`.
                    let release = PendingRelease::unused(key, token, Duration::ZERO);
                    self.renewer.release_at(release, BootInstant::now());
                }
            }
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        for subscription in self.subscriptions.get_mut().values() {
            if let SubscriptionState::Confirmed { socket, .. } = &subscription.state {
                socket.interrupt();
            }
        }
    }
}

/// The thread of one connection. When it ends, the next poll of a waiter starts another.
struct SubscriberThread {
    subscriber: Weak<Subscriber>,
    primary: Arc<Node>,
}

impl SubscriberThread {
    fn run(self, channel: String, deadline: BootInstant) {
        let backoff = match PubSub::subscribe(&self.primary, &channel, deadline) {
            Ok(mut pubsub) => {
                let (socket, run) = (pubsub.interrupter(), pubsub.run);
                let confirmed = SubscriptionState::Confirmed { channel, socket, run };
                if self.update(|subscription| subscription.state = confirmed).is_some() {
                    self.listen(&mut pubsub);
                }
                AFTER_FAILURE
            }
            Err(SubscribeError::Unreachable(_)) => AFTER_FAILURE,
            Err(SubscribeError::Refused) => AFTER_REFUSAL,
        };
        let off = SubscriptionState::Off { retry_at: backoff.next_try() };
        self.update(|subscription| subscription.state = off);
    }

    /// Returns when the connection has failed, when it is no longer wanted, or when the client is gone.
    fn listen(&self, pubsub: &mut PubSub) -> Option<()> {
        let mut ping_is_unanswered = false;
        loop {
            match pubsub.receive(BootInstant::after(PING_AFTER)) {
                Ok(payload) => {
                    // Whatever comes shows that the connection works.
                    ping_is_unanswered = false;
                    if let Some(message) = payload.as_deref().and_then(Message::parse) {
                        self.subscriber.upgrade()?.deliver(message, &self.primary);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::TimedOut && !ping_is_unanswered => {
                    let unwanted_for =
                        self.update(|subscription| subscription.last_wanted.elapsed())?;
                    if unwanted_for < PING_AFTER {
                        pubsub.ping(BootInstant::after(PING_AFTER)).ok()?;
                        ping_is_unanswered = true;
                    } else if unwanted_for > IDLE_TIMEOUT {
                        return None;
                    }
                }
                Err(_) => return None,
            }
        }
    }

    /// `None` if the client is gone.
    fn update<T>(&self, change: impl FnOnce(&mut Subscription) -> T) -> Option<T> {
        self.subscriber.upgrade()?.subscriptions.lock().get_mut(&self.primary.id).map(change)
    }
}
