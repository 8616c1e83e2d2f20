//! The connections to one server that callers share.
//!
//! r2d2 keeps the idle connections, checks each before it is lent, limits their number, and dials on
//! a thread of its own, so that even a hung name lookup cannot keep a caller past its deadline. Two
//! things are done here instead:
//!
//! - **Waiting.** r2d2 and its thread sleep in parking_lot's table of threads, which is one for the
//!   whole process. A forked child inherits those entries without their threads, and then hangs or
//!   aborts. So callers only ever try r2d2, and between dials its thread is kept in a job that parks.
//! - **Failed dials.** r2d2 would keep the cause to itself and retry. So it is given an empty slot,
//!   which it discards, and the callers that are waiting get the error.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use r2d2::PooledConnection;

use super::slot::{ConnectionSlot, SlotManager};
use crate::error::Error;
use crate::sys::clock::BootInstant;
use crate::sys::park::{Parker, WakeGroup};
use crate::sys::thread::Background;

pub(super) const MAX_CONNECTIONS: u32 = 8;

/// One server's shared connections.
pub(super) struct Pool {
    shared: Arc<Shared>,
    /// Made on first use, since it starts a thread.
    connections: OnceLock<r2d2::Pool<Manager>>,
    /// Locked by the thread that makes `connections`.
    starting: Mutex<()>,
}

/// What the callers of a [`Pool`] share with its thread.
struct Shared {
    slots: Arc<SlotManager>,
    /// The pool's thread. Unparking it asks for a dial.
    dial_soon: Parker,
    is_closed: AtomicBool,
    last_failed_dial: Mutex<Option<(BootInstant, Error)>>,
    lent: AtomicU32,
    waiting: AtomicU32,
    /// Rises when a connection comes back or a dial ends, if a caller is waiting.
    changes: AtomicU64,
    changed: WakeGroup,
}

/// A connection that goes back to its pool when this is dropped.
pub(super) struct Loan<'a> {
    slot: PooledConnection<Manager>,
    /// After `slot`, so that waiting callers are woken once the connection is back.
    _count: LoanCount<'a>,
}

/// Counts one connection as lent.
struct LoanCount<'a>(&'a Shared);

impl Loan<'_> {
    pub(super) fn slot(&mut self) -> &mut ConnectionSlot {
        &mut self.slot
    }
}

impl Drop for LoanCount<'_> {
    fn drop(&mut self) {
        self.0.lent.fetch_sub(1, SeqCst);
        self.0.wake_callers();
    }
}

impl Pool {
    pub(super) fn new(slots: Arc<SlotManager>) -> Self {
        let shared = Arc::new(Shared {
            slots,
            dial_soon: Parker::default(),
            is_closed: AtomicBool::new(false),
            last_failed_dial: Mutex::default(),
            lent: AtomicU32::new(0),
            waiting: AtomicU32::new(0),
            changes: AtomicU64::new(0),
            changed: WakeGroup::default(),
        });
        Self { shared, connections: OnceLock::new(), starting: Mutex::default() }
    }

    /// Starts the pool's thread, unless it runs already.
    pub(super) fn start(&self) -> Result<(), Error> {
        let _starting = self.starting.lock();
        if self.connections.get().is_none() {
            let connections = Manager(Arc::clone(&self.shared)).into_pool()?;
            self.connections.get_or_init(|| connections);
        }
        Ok(())
    }

    /// Whether it has any, lent or idle.
    pub(super) fn has_connections(&self) -> bool {
        self.connections.get().is_some_and(|connections| connections.state().connections > 0)
    }

    /// The idle connection that was used last, if there is a usable one.
    pub(super) fn try_check_out(&self) -> Option<Loan<'_>> {
        let slot = self.connections.get()?.try_get()?;
        self.shared.lent.fetch_add(1, SeqCst);
        Some(Loan { slot, _count: LoanCount(&self.shared) })
    }

    /// A usable connection, or the error of a dial that failed during this call.
    pub(super) fn check_out(&self, deadline: BootInstant) -> Result<Loan<'_>, Error> {
        if let Some(loan) = self.try_check_out() {
            return Ok(loan);
        }
        self.start()?;
        self.shared.waiting.fetch_add(1, SeqCst);
        let result = self.wait_for_connection(deadline);
        self.shared.waiting.fetch_sub(1, SeqCst);
        result
    }

    fn wait_for_connection(&self, deadline: BootInstant) -> Result<Loan<'_>, Error> {
        let (shared, asked) = (&*self.shared, BootInstant::now());
        loop {
            let (seen, lent) = (shared.changes.load(SeqCst), shared.lent.load(SeqCst));
            if let Some(loan) = self.try_check_out() {
                return Ok(loan);
            }
            match shared.dial_error_since(asked) {
                Some(error) if lent == 0 || deadline.has_passed() => return Err(error),
                // The server may only be full, or take a new password. A connection that it has
                // accepted before still works then, so one that is lent is waited for.
                Some(_) => {}
                None if deadline.has_passed() => return Err(shared.slots.dialer().timeout_error()),
                None if lent < MAX_CONNECTIONS => shared.dial_soon.unpark(),
                None => {}
            }
            shared.changed.wait_while(deadline, || shared.changes.load(SeqCst) == seen);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        self.shared.dial_soon.unpark();
    }
}

impl Shared {
    fn wake_callers(&self) {
        if self.waiting.load(SeqCst) > 0 {
            self.changes.fetch_add(1, SeqCst);
            self.changed.wake_all();
        }
    }

    fn dial_error_since(&self, since: BootInstant) -> Option<Error> {
        let failure = self.last_failed_dial.lock();
        failure.as_ref().filter(|(at, _)| *at >= since).map(|(_, error)| error.clone())
    }

    /// The job that keeps the pool's thread between dials. Returns whether it is to run again.
    fn await_demand(&self, connections: &r2d2::Pool<Manager>) -> bool {
        self.wake_callers();
        self.dial_soon.park_until(BootInstant::NEVER);
        if self.is_closed.load(SeqCst) {
            return false;
        }
        if self.waiting.load(SeqCst) > 0 {
            // A checkout that finds no idle connection queues a dial, ahead of this job's next run.
            drop(connections.get_timeout(Duration::ZERO));
        }
        true
    }
}

/// Opens and checks connections for r2d2.
struct Manager(Arc<Shared>);

impl Manager {
    fn into_pool(self) -> Result<r2d2::Pool<Self>, Error> {
        let (shared, thread) =
            (Arc::clone(&self.0), Arc::new(Background::Dialer.spawn_for_r2d2()?));
        let connections = r2d2::Pool::builder()
            .thread_pool(Arc::clone(&thread))
            .max_size(MAX_CONNECTIONS)
            .min_idle(Some(0))
            .max_lifetime(None)
            .idle_timeout(None)
            .error_handler(Box::new(r2d2::NopErrorHandler))
            .build_unchecked(self);
        let for_job = connections.clone();
        thread.execute_with_dynamic_delay(Duration::ZERO, move || {
            shared.await_demand(&for_job).then_some(Duration::ZERO)
        });
        Ok(connections)
    }
}

impl r2d2::ManageConnection for Manager {
    type Connection = ConnectionSlot;
    type Error = io::Error;

    fn connect(&self) -> io::Result<ConnectionSlot> {
        Ok(self.0.slots.dial_after_backoff().unwrap_or_else(|error| {
            *self.0.last_failed_dial.lock() = Some((BootInstant::now(), error));
            ConnectionSlot::Empty
        }))
    }

    fn is_valid(&self, slot: &mut ConnectionSlot) -> io::Result<()> {
        if self.0.slots.is_usable(slot) { Ok(()) } else { Err(io::ErrorKind::NotConnected.into()) }
    }

    fn has_broken(&self, slot: &mut ConnectionSlot) -> bool {
        matches!(slot, ConnectionSlot::Empty)
    }
}
