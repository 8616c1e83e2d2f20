//! The barrier, and its members.

use std::fmt;
use std::time::Duration;

use super::lock::Lock;
use crate::api::guard::OwnedGuard;
use crate::api::watch::Watch;
use crate::base::{Cancel, Error, LockOptions, Mode};

/// A point that a fixed number of threads or processes pass together, again and again.
///
/// Each party first [`join`](Self::join)s, and is then a [`Member`]. That is a lease, so the others learn
/// within one `ttl` if it dies. A barrier that a member has left is broken for all that remain. Once
/// they have left too, the key is free for a new one.
///
/// ```
/// # let memory = redis_synchronized::testing::MemoryStore::new();
/// # let client = memory.client();
/// let barrier = client.barrier("lock:phases", 2);
/// let phases = move || {
///     let mut member = barrier.join()?;
///     for phase in ["load", "index"] {
///         if member.wait()? {
///             println!("everyone is through with {phase}");
///         }
///     }
///     Ok::<(), redis_synchronized::Error>(())
/// };
/// let other = std::thread::spawn(phases.clone());
/// phases()?;
/// other.join().unwrap()?;
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "this waits for nobody; call `join`"]
pub struct Barrier {
    lock: Lock,
    parties: u32,
}

impl Barrier {
    pub(crate) fn new(lock: Lock, parties: u32) -> Self {
        Self { lock, parties }
    }

    /// Replaces all the options, those that were set before included.
    pub fn with_options(self, options: LockOptions) -> Self {
        Self { lock: self.lock.map_options(|_| options), ..self }
    }

    /// How long a dead member can go unnoticed. See [`LockOptions::ttl`].
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { lock: self.lock.map_options(|options| options.ttl(ttl)), ..self }
    }

    /// The longest wait to join. See [`LockOptions::wait`].
    pub fn wait(self, wait: Duration) -> Self {
        Self { lock: self.lock.map_options(|options| options.wait(wait)), ..self }
    }

    /// The longest time as a member. See [`LockOptions::max_hold`].
    pub fn max_hold(self, max_hold: Duration) -> Self {
        Self { lock: self.lock.map_options(|options| options.max_hold(max_hold)), ..self }
    }

    /// Stands for the barrier in metrics and spans. See [`LockOptions::name`].
    pub fn name(self, name: &'static str) -> Self {
        Self { lock: self.lock.map_options(|options| options.name(name)), ..self }
    }

    /// Lets another thread end every wait. See [`LockOptions::cancel`].
    pub fn cancel(self, cancel: &Cancel) -> Self {
        Self { lock: self.lock.map_options(|options| options.cancel(cancel)), ..self }
    }

    /// Becomes a member. If the barrier has had all its parties, or is broken, this waits until they have
    /// all left, and joins the next.
    ///
    /// # Errors
    /// As for [`Mutex::lock`](crate::Mutex::lock). It is [`Usage`](crate::ErrorKind::Usage) if the members
    /// have given another number of parties, and [`Config`](crate::ErrorKind::Config) on a quorum.
    pub fn join(&self) -> Result<Member, Error> {
        Ok(Member { guard: self.lock.take_owned(Mode::Barrier(self.parties))?, round: 1 })
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lock.debug("Barrier", f).field("parties", &self.parties).finish()
    }
}

/// One party of a [`Barrier`]. Dropping it leaves the barrier, which lets no further round complete.
#[derive(Debug)]
#[must_use = "the barrier breaks as soon as a member is dropped"]
pub struct Member {
    guard: OwnedGuard,
    /// The one that it waits for next, from 1.
    round: u64,
}

impl Member {
    /// Blocks until every party has joined and has called this as often. It gives `true` to one of them,
    /// the leader of that round.
    ///
    /// # Errors
    /// As for [`wait_for`](Self::wait_for). Its limit is the client's
    /// [`default_wait`](crate::ClientBuilder::default_wait), if there is one.
    pub fn wait(&mut self) -> Result<bool, Error> {
        self.pass(None)
    }

    /// [`wait`](Self::wait) with a limit.
    ///
    /// # Errors
    /// [`Broken`](crate::ErrorKind::Broken) if another member has left or died, and `Lost` if this one's
    /// lease has ended. [`Busy`](crate::ErrorKind::Busy) after `timeout`, `Cancelled` and `Unavailable`
    /// break nothing, and the next call waits for the same round. The others may have passed it in the
    /// last instant.
    pub fn wait_for(&mut self, timeout: Duration) -> Result<bool, Error> {
        self.pass(Some(timeout))
    }

    /// A view of this member's lease for other threads.
    pub fn watch(&self) -> Watch {
        self.guard.watch()
    }

    fn pass(&mut self, wait: Option<Duration>) -> Result<bool, Error> {
        let leads = self.guard.await_round(self.round, wait)?;
        self.round += 1;
        Ok(leads)
    }
}
