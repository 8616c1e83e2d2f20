//! One server's subscriptions, in the form that the commands of `memory://` expect.

use std::cell::RefCell;

use super::ConnectionId;
use super::reply::CommandReply;

#[derive(Default)]
pub(super) struct Channels {
    /// Each subscriber makes up a channel of its own.
    pub(super) subscribed: Vec<(Vec<u8>, ConnectionId)>,
    /// What has been published, until the network takes it.
    pub(super) unsent: RefCell<Vec<(ConnectionId, CommandReply)>>,
}

impl Channels {
    pub(super) fn subscribers(&self, channel: &[u8]) -> usize {
        self.subscribed.iter().filter(|(name, _)| name == channel).count()
    }

    pub(super) fn publish(&self, channel: &[u8], message: &[u8]) -> usize {
        for (_, connection) in self.subscribed.iter().filter(|(name, _)| name == channel) {
            let words =
                [b"message", channel, message].map(|word| CommandReply::Bulk(word.to_vec()));
            self.unsent.borrow_mut().push((*connection, CommandReply::Array(words.into())));
        }
        self.subscribers(channel)
    }
}
