//! Confirms a write that outlasts its lease: a `min_hold`, a done mark or a latch's count.
//!
//! A lease can do without a missing replica, since it ends before that replica could grant anything. Such a
//! write cannot. If the replica is missing because the primary has just been cut off, a failover follows, and
//! the write is gone. So it counts only once every replica has it, or the sources have heard from the primary
//! since it was made. It then takes a second fault to lose it.

use std::time::Duration;

use crate::base::{Backoff, Error, retry};
use crate::protocol::Store;
use crate::safety::PrimaryProof;
use crate::sys::BootInstant;

/// The longest wait for that word. A stock cluster's nodes ping each other at least every 7.5 s, and are asked
/// every second or two.
pub(crate) const FULL_PROOF_TAKES: Duration = Duration::from_secs(12);

/// For a write that has just been answered, and rests on `proof`. `repeat` sends it again, and gives what it
/// rests on then.
pub(crate) fn confirm_lasting(
    store: &Store,
    proof: Option<PrimaryProof>,
    backoff: Backoff,
    mut repeat: impl FnMut() -> Result<Option<PrimaryProof>, Error>,
) -> Result<(), Error> {
    if proof.is_none() {
        return Ok(());
    }
    let written = BootInstant::now();
    // Behind a plain URL a new client may not know of the missing replica, and then waits only briefly for
    // this job to start. The next regular refresh could come later than that.
    store.servers.refresh_soon();
    retry(backoff, written + FULL_PROOF_TAKES, || match repeat()? {
        Some(proof) if proof.full_evidence < written => Err(Error::unavailable(
            "a replica is missing, and too few sentinels or cluster nodes have heard from the primary to \
             rule out a failover; mend the replica, or have them forget servers that are gone",
        )),
        _ => Ok(()),
    })
}
