//! Brings the message about a hand-over to the thread that waits with its token.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::connection::Node;
use crate::protocol::Token;
use crate::sys::Parker;

/// The tokens that one client waits with, or holds a lock with after waiting.
#[derive(Clone, Default)]
pub(crate) struct GrantReceivers(Arc<Mutex<HashMap<Token, Arc<MessageSlot>>>>);

/// Where the message for one token goes.
struct MessageSlot {
    /// The primary that announced a hand-over.
    message: Mutex<Option<Arc<Node>>>,
    parker: Parker,
}

/// Receives the message for one token. While it lives, the token counts as wanted.
pub(crate) struct GrantReceiver {
    pub(crate) token: Token,
    slot: Arc<MessageSlot>,
    receivers: GrantReceivers,
}

impl GrantReceivers {
    /// Has `parker` unparked when a lock is handed to `token`. Call it before Redis learns of the token.
    pub(crate) fn register(&self, token: Token, parker: &Parker) -> GrantReceiver {
        let slot = Arc::new(MessageSlot { message: Mutex::default(), parker: parker.clone() });
        self.0.lock().insert(token.clone(), Arc::clone(&slot));
        GrantReceiver { token, slot, receivers: self.clone() }
    }

    /// Unparks the thread that waits with `token`. Returns whether the token is still wanted.
    pub(super) fn deliver(&self, token: &Token, from: &Arc<Node>) -> bool {
        let Some(slot) = self.0.lock().get(token).cloned() else {
            return false;
        };
        *slot.message.lock() = Some(Arc::clone(from));
        slot.parker.unpark();
        true
    }

    /// Unparks the thread that waits with `token`, so that it polls.
    pub(super) fn prompt(&self, token: &Token) {
        let slot = self.0.lock().get(token).cloned();
        if let Some(slot) = slot {
            slot.parker.unpark();
        }
    }
}

impl GrantReceiver {
    /// The primary that has announced a hand-over to this token since the last call.
    pub(crate) fn take_message(&self) -> Option<Arc<Node>> {
        self.slot.message.lock().take()
    }
}

impl Drop for GrantReceiver {
    fn drop(&mut self) {
        self.receivers.0.lock().remove(&self.token);
    }
}
