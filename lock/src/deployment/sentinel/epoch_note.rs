//! A key on the primary, which says when the pause after its promotion ends.
//!
//! The sentinels tell when that is by how long they have named the primary. `SENTINEL RESET` starts those times
//! anew, and a new client cannot tell that from a failover. The note also spares it asking all of them.

use std::time::Duration;

use crate::base::Key;
use crate::connection::{Node, Request, decode};
use crate::deployment::replication_info::ReplicationInfo;
use crate::sys::BootInstant;

/// A note expires this long after the pause has ended, which is how it tells the time. It is then written again.
const KEPT: Duration = Duration::from_secs(400 * 24 * 3600);

/// The note for one promotion.
pub(super) struct EpochNote<'a> {
    primary: &'a Node,
    /// The note's key is a helper of this one.
    root: Key,
    /// A replica copies its primary's note, and a promotion changes both of the parts of this.
    text: String,
}

impl<'a> EpochNote<'a> {
    /// `None` if `info` has no replication id.
    pub(super) fn new(primary: &'a Node, epoch: u64, info: &ReplicationInfo) -> Option<Self> {
        let text = format!("{epoch} {}", info.replication_id()?);
        Some(Self { primary, root: Key::root(&primary.dialer.config.prefix), text })
    }

    /// When the pause ends, at the latest. `None` if there is no note for this promotion.
    pub(super) fn read(&self, deadline: BootInstant) -> Option<BootInstant> {
        let requests = [self.request("GET"), self.request("PTTL")];
        let mut replies = self.primary.send_aside(&requests, deadline).into_iter();
        let text: String = decode(replies.next()?.ok()?.value).ok()?;
        let expires_in = Duration::from_millis(decode(replies.next()?.ok()?.value).ok()?);
        (text == self.text).then(|| BootInstant::after(expires_in.saturating_sub(KEPT)))
    }

    /// If this fails, the next new client writes it.
    pub(super) fn write(&self, pause_end: BootInstant, deadline: BootInstant) {
        let expires_in = (KEPT + pause_end.remaining()).as_millis() as u64;
        let set = self.request("SET").arg(&*self.text).arg("PX").arg(expires_in);
        self.primary.send_aside(&[set], deadline);
    }

    fn request(&self, command: &str) -> Request {
        Request::plain(&[command]).arg(self.root.helper("epoch"))
    }
}
