//! Who is subscribed to which channel.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::inbox::Inbox;
use super::reply::CommandReply;

/// Each subscriber makes up a channel of its own, so a channel has one at most.
#[derive(Default)]
pub(super) struct Channels(HashMap<Vec<u8>, Weak<Inbox>>);

impl Channels {
    pub(super) fn subscribe(&mut self, channel: &[u8], inbox: &Arc<Inbox>) {
        // A connection tells nobody when it is dropped, so its channel is cleared away here.
        self.0.retain(|_, inbox| inbox.strong_count() > 0);
        self.0.insert(channel.to_vec(), Arc::downgrade(inbox));
    }

    pub(super) fn subscribers(&self, channel: &[u8]) -> usize {
        self.subscriber(channel).is_some().into()
    }

    /// Returns how many got the message.
    pub(super) fn publish(&self, channel: &[u8], message: &[u8]) -> usize {
        let Some(inbox) = self.subscriber(channel) else { return 0 };
        let words = [b"message", channel, message].map(|word| CommandReply::Bulk(word.to_vec()));
        inbox.deliver(&CommandReply::Array(words.into()));
        1
    }

    fn subscriber(&self, channel: &[u8]) -> Option<Arc<Inbox>> {
        self.0.get(channel)?.upgrade().filter(|inbox| inbox.is_connected())
    }
}
