//! The bytes that a server has sent to one connection.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::reply::CommandReply;
use crate::sys::sync::Waitable;
use crate::sys::{BootInstant, Close};

/// One connection's replies and messages, until it reads them.
pub(super) struct Inbox {
    unread: Waitable<VecDeque<u8>>,
    is_closed: AtomicBool,
    /// Shared with the listener that the connection came through.
    is_stopped: Arc<AtomicBool>,
}

impl Inbox {
    pub(super) fn new(is_stopped: Arc<AtomicBool>) -> Self {
        Self { unread: Waitable::default(), is_closed: AtomicBool::new(false), is_stopped }
    }

    /// Whether bytes can pass between the connection and the server now.
    pub(super) fn is_connected(&self) -> bool {
        !self.is_closed.load(SeqCst) && !self.is_stopped.load(SeqCst)
    }

    pub(super) fn deliver(&self, reply: &CommandReply) {
        let mut bytes = Vec::new();
        reply.encode(&mut bytes);
        self.unread.lock().extend(bytes);
        self.unread.notify_all();
    }

    /// Gives no bytes once it is closed, as a socket does.
    pub(super) fn read(&self, buffer: &mut [u8], deadline: BootInstant) -> io::Result<usize> {
        let is_waiting =
            |unread: &mut VecDeque<u8>| unread.is_empty() && !self.is_closed.load(SeqCst);
        let mut unread = self.unread.wait_while(self.unread.lock(), deadline, is_waiting);
        if is_waiting(&mut unread) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        unread.read(buffer)
    }
}

impl Close for Inbox {
    fn close(&self) {
        // A reader checks the flag and blocks under this mutex, so it cannot miss the notification.
        let _unread = self.unread.lock();
        self.is_closed.store(true, SeqCst);
        self.unread.notify_all();
    }
}
