//! One thread's time under a lease. A lease that is passed on has a new hold each time.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::options::usage;
use crate::clock::BootInstant;
use crate::error::Error;
use crate::lease::{self, EndReason, Lease};
use crate::park::{Latch, Parker};
use crate::protocol::Mode;

/// Timers stop while the host is suspended, and a lease's clock does not.
const MAX_PARK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passing {
    /// The lease has its key's turn at the gate.
    Allowed,
    Never,
}

pub(crate) struct Hold {
    pub(super) lease: Arc<Lease>,
    pub(super) passing: Passing,
    pub(super) over: Latch,
    pub(super) downgraded: AtomicBool,
    fence: OnceLock<u64>,
}

impl Hold {
    pub(super) fn new(lease: Arc<Lease>, passing: Passing) -> Arc<Self> {
        let (over, downgraded, fence) = Default::default();
        Arc::new(Self { lease, passing, over, downgraded, fence })
    }

    pub(crate) fn key(&self) -> &str {
        self.lease.key.as_str()
    }

    #[inline]
    pub(super) fn mode(&self) -> Mode {
        if self.downgraded.load(Ordering::SeqCst) {
            Mode::Read
        } else {
            self.lease.lease_options.mode
        }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Result<BootInstant, Error> {
        // In this order: `over` is lit before the lease can go to another thread.
        match self.lease.deadline() {
            Ok(deadline) if !self.over.is_set() => Ok(deadline),
            ended => Err(ended.err().unwrap_or(EndReason::Released).error(&self.lease.key)),
        }
    }
}

/// Several keys are held until the first of them is not.
pub(crate) fn deadline(holds: &[Arc<Hold>]) -> Result<BootInstant, Error> {
    holds.iter().try_fold(BootInstant::NEVER, |first, hold| Ok(first.min(hold.deadline()?)))
}

pub(crate) fn fence(holds: &[Arc<Hold>]) -> Result<u64, Error> {
    if let Some(shared) = holds.iter().find(|hold| hold.mode() != Mode::Exclusive) {
        let error = usage("a shared hold has no fence, since others hold the lock too");
        return Err(error.about(shared.key()));
    }
    deadline(holds)?;
    let known = || holds.iter().map(|hold| hold.fence.get().copied());
    let leases = || holds.iter().map(|hold| &hold.lease);
    let unfenced =
        leases().zip(known()).filter_map(|(lease, known)| known.is_none().then_some(lease));
    let fence = known().flatten().fold(lease::fence(&unfenced.collect::<Vec<_>>())?, u64::max);
    // Whichever key or server the next holder asks must know of it.
    let scattered = holds.len() > 1 || holds[0].lease.client_shared.transport.is_quorum();
    if scattered && known().any(|known| known != Some(fence)) {
        lease::record_fence(&leases().collect::<Vec<_>>(), fence)?;
    }
    // A fence that Redis made after the lease was passed on could top the next holder's.
    deadline(holds)?;
    let fences = holds.iter().map(|hold| *hold.fence.get_or_init(|| fence));
    Ok(fences.max().unwrap_or(fence))
}

/// Whether the holds ended before `until`.
pub(crate) fn wait_for_end(holds: &[Arc<Hold>], until: BootInstant) -> bool {
    let parker = Parker::current();
    let latches = holds.iter().flat_map(|hold| [&hold.over, &hold.lease.over]);
    let _subscriptions: Vec<_> = latches.map(|latch| latch.subscribe(&parker)).collect();
    while let Ok(deadline) = deadline(holds) {
        if until.has_passed() {
            return false;
        }
        parker.park_until(deadline.min(until).min(BootInstant::after(MAX_PARK)));
    }
    true
}
