//! One thread's time under a lease. A lease that is passed on has a new hold each time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::error::Error;
use crate::leases::{ClientShared, EndReason, Lease, while_held};
use crate::mode::Mode;
use crate::sys::clock::BootInstant;
use crate::sys::park::{Latch, LatchSubscription, Parker};

/// One thread's time under a lease. It is held until it ends or the lease does.
pub(crate) struct Hold {
    client: ClientShared,
    lease: Arc<Lease>,
    /// Set when the thread lets go. The lease may live on, with another thread.
    ended: Latch,
    is_downgraded: AtomicBool,
    fence: OnceLock<u64>,
}

impl Hold {
    pub(crate) fn new(client: &ClientShared, lease: Arc<Lease>) -> Arc<Self> {
        Arc::new(Self {
            client: client.clone(),
            lease,
            ended: Latch::default(),
            is_downgraded: AtomicBool::new(false),
            fence: OnceLock::new(),
        })
    }

    pub(crate) fn client(&self) -> &ClientShared {
        &self.client
    }

    pub(crate) fn lease(&self) -> &Arc<Lease> {
        &self.lease
    }

    /// The key as the user wrote it.
    pub(crate) fn key(&self) -> &str {
        self.lease.key().as_str()
    }

    #[inline]
    pub(crate) fn mode(&self) -> Mode {
        if self.is_downgraded.load(Ordering::SeqCst) {
            Mode::Read
        } else {
            self.lease.options().mode()
        }
    }

    /// When it ends unless the lease is renewed. The error says why it is not held.
    #[inline]
    pub(crate) fn deadline(&self) -> Result<BootInstant, Error> {
        // `ended` is set before the lease can go to another thread. Reading it second therefore
        // shows that the deadline was read while the lease was still this hold's.
        match self.lease.deadline() {
            Ok(deadline) if !self.ended.is_set() => Ok(deadline),
            Ok(_) => Err(self.lease.error(EndReason::Released)),
            Err(reason) => Err(self.lease.error(reason)),
        }
    }

    pub(super) fn end(&self) {
        self.ended.set();
    }

    /// Unparks `parker` when the hold ends or its lease is closed, until the results are dropped.
    pub(super) fn subscribe_to_end(&self, parker: &Parker) -> [LatchSubscription<'_>; 2] {
        [self.ended.subscribe(parker), self.lease.subscribe_to_close(parker)]
    }

    pub(super) fn known_fence(&self) -> Option<u64> {
        self.fence.get().copied()
    }

    /// Keeps `fence` unless the hold has one already, and returns the one that it has.
    pub(super) fn keep_fence(&self, fence: u64) -> u64 {
        *self.fence.get_or_init(|| fence)
    }

    /// Turns this exclusive hold into a read hold.
    pub(super) fn downgrade(&self) -> Result<(), Error> {
        let store = self.client.store();
        store.capabilities().require_queue("downgrade needs")?;
        self.deadline()?;
        // Before the request, since that may let readers in even if its reply never comes.
        self.is_downgraded.store(true, Ordering::SeqCst);
        // The next writer of this process now queues in Redis, where later readers cannot overtake it.
        drop(self.lease.take_permit());
        while_held::downgrade(store, &self.lease)
    }
}
