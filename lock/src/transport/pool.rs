//! The connections to one server: a pool that callers share, and a few that renewals reserve.
//!
//! r2d2 gives the shared pool three things: a stack of idle connections, a checkout with a timeout,
//! and dialing on another thread, so that even a hung name lookup cannot keep a caller past its
//! deadline. It does not limit the callers, which the combiner does, and it does not report a
//! failed dial: it would keep the cause to itself and retry. So a failed dial is pooled as if it
//! were a connection, and the caller that checks it out gets its error.
//!
//! When one connection to a server fails, the others have probably failed too, and trying each in
//! turn would use up a lease. So a failure *retires* all that have not worked since.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, mem, thread};

use parking_lot::Mutex;
use scheduled_thread_pool::{OnPoolDropBehavior, ScheduledThreadPool};

use super::connection::Connection;
use super::dialer::Dialer;
use super::server_info::Run;
use crate::error::Error;
use crate::sys::backoff::Backoff;
use crate::sys::clock::{BootInstant, LatestInstant};
use crate::sys::thread::Background;

pub(super) const MAX_CONNECTIONS: usize = 8;
/// Handshakes are what a struggling server can afford least, so renewals have only this many.
const RESERVED_CONNECTIONS: usize = 3;
/// A connection that has been idle for this long is checked before use. If the server has hung up,
/// that is then known before a request is written, whose delivery would be unknown.
const CHECK_AFTER_IDLE: Duration = Duration::from_millis(1);
/// The backoff before a TLS dial stops growing after this many timeouts.
const MAX_COUNTED_TIMEOUTS: u32 = 4;

/// A place for one connection.
#[derive(Default)]
pub(super) enum ConnectionSlot {
    #[default]
    Empty,
    Open {
        connection: Connection,
        /// Whose connection it is. A reserved slot outlives a failover.
        dialer: Arc<Dialer>,
        /// A host name can move while its old server still answers.
        run: Run,
        last_worked: BootInstant,
    },
    Failed {
        error: Error,
        at: BootInstant,
    },
}

/// One server's connections.
pub(super) struct Pool {
    manager: Manager,
    /// Made on first use, since it starts a thread.
    shared: OnceLock<r2d2::Pool<Manager>>,
}

impl Pool {
    pub(super) fn new(dialer: Arc<Dialer>) -> Self {
        Self { manager: Manager { dialer, health: Arc::default() }, shared: OnceLock::new() }
    }

    /// A shared connection that is usable, or the error of a dial that failed during this call.
    pub(super) fn check_out(
        &self,
        deadline: BootInstant,
    ) -> Result<r2d2::PooledConnection<Manager>, Error> {
        let shared = self.shared.get_or_init(|| self.manager.clone().into_pool());
        let asked = BootInstant::now();
        while let Ok(mut slot) = shared.get_timeout(deadline.remaining()) {
            if matches!(*slot, ConnectionSlot::Open { .. }) {
                return Ok(slot);
            }
            match mem::take(&mut *slot) {
                ConnectionSlot::Failed { error, at } if at >= asked => return Err(error),
                _ if deadline.has_passed() => break,
                // That dial was for an earlier caller, and the server may be back since.
                _ => {}
            }
        }
        Err(self.manager.dialer.timeout_error())
    }

    /// Dials on this thread, unless the reserved `slot` is usable. Returns how long that took.
    pub(super) fn prepare(&self, slot: &mut ConnectionSlot, deadline: BootInstant) -> Duration {
        if self.manager.is_usable(slot) {
            return Duration::ZERO;
        }
        let start = BootInstant::now();
        *slot = self.manager.dial(deadline);
        start.elapsed()
    }

    /// Makes every connection unusable that has not worked since now.
    pub(super) fn retire_connections(&self) {
        self.manager.health.retired_at.advance(BootInstant::now());
    }

    /// Notes that a connection answered a write that began at `start`, and gives its `last_worked`.
    pub(super) fn record_answer(&self, start: BootInstant, end: BootInstant) -> BootInstant {
        let health = &self.manager.health;
        health.uncount_timeout();
        // If the connections were retired meanwhile, perhaps because of this very answer (READONLY,
        // or too few replicas), backdating this one retires it too.
        if health.retired_at.get() > start { start } else { end }
    }

    /// Notes that a connection broke during a write that began at `start` and had `deadline`.
    pub(super) fn record_failure(&self, start: BootInstant, deadline: BootInstant) {
        let earlier_failure = self.manager.health.retired_at.advance(start);
        // Connections that time out together show one event, and count once.
        let is_new_event = start - earlier_failure > start.elapsed() / 2;
        if is_new_event && deadline.has_passed() {
            self.manager.count_timeout();
        }
    }
}

/// What recent failures say of a server's connections.
#[derive(Default)]
struct Health {
    /// A connection that has not worked since then is not used again.
    retired_at: LatestInstant,
    /// Rises with each timeout over TLS, and falls with each answer.
    recent_timeouts: AtomicU32,
}

impl Health {
    fn uncount_timeout(&self) {
        // At zero it fails without a write, which keeps the usual case cheap.
        let _ = self.recent_timeouts.try_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }
}

/// Opens and checks connections, for r2d2 and for the reserved slots.
#[derive(Clone)]
pub(super) struct Manager {
    dialer: Arc<Dialer>,
    health: Arc<Health>,
}

impl Manager {
    fn into_pool(self) -> r2d2::Pool<Self> {
        let thread = ScheduledThreadPool::builder()
            .num_threads(1)
            .thread_name_pattern(Background::Dialer.name())
            .on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled)
            .build();
        r2d2::Pool::builder()
            .thread_pool(Arc::new(thread))
            .max_size(MAX_CONNECTIONS as u32)
            .min_idle(Some(0))
            .max_lifetime(None)
            .idle_timeout(None)
            .error_handler(Box::new(r2d2::NopErrorHandler))
            .build_unchecked(self)
    }

    fn dial(&self, deadline: BootInstant) -> ConnectionSlot {
        let dialed = self.dialer.dial(deadline);
        let now = BootInstant::now();
        match dialed {
            Ok((connection, run)) => ConnectionSlot::Open {
                connection,
                dialer: Arc::clone(&self.dialer),
                run,
                last_worked: now,
            },
            Err(error) => ConnectionSlot::Failed { error, at: now },
        }
    }

    /// Whether `slot` leads to this server, is not retired, and is still up.
    fn is_usable(&self, slot: &mut ConnectionSlot) -> bool {
        let ConnectionSlot::Open { connection, dialer, run, last_worked } = slot else {
            return false;
        };
        Arc::ptr_eq(dialer, &self.dialer)
            && *run == dialer.server_info().run()
            && *last_worked >= self.health.retired_at.get()
            && (last_worked.elapsed() < CHECK_AFTER_IDLE || connection.socket().is_quiet())
    }

    fn count_timeout(&self) {
        if self.dialer.config().tls().is_some() {
            let raise = |count: u32| (count + 1).min(MAX_COUNTED_TIMEOUTS);
            self.health.recent_timeouts.update(Relaxed, Relaxed, raise);
        }
    }

    /// Each timeout costs a new TLS handshake, which slows the server and makes more timeouts. So a
    /// fleet must back off to let it recover. Each recent timeout adds one step to the longest pause.
    fn longest_pause_before_dial(&self) -> Duration {
        let steps = Backoff::exponential(self.dialer.config().timeout() / 4, Duration::MAX).steps();
        steps.take(self.health.recent_timeouts.load(Relaxed) as usize).sum()
    }
}

impl r2d2::ManageConnection for Manager {
    type Connection = ConnectionSlot;
    type Error = io::Error;

    fn connect(&self) -> io::Result<ConnectionSlot> {
        let longest_pause = self.longest_pause_before_dial();
        thread::sleep(longest_pause.mul_f32(fastrand::f32()));
        let deadline = BootInstant::after(self.dialer.config().timeout() + longest_pause);
        let slot = self.dial(deadline);
        if deadline.has_passed() {
            self.count_timeout();
        }
        Ok(slot)
    }

    /// r2d2 calls this at each checkout. A failed dial passes, so that a caller gets its error.
    fn is_valid(&self, slot: &mut ConnectionSlot) -> io::Result<()> {
        if matches!(slot, ConnectionSlot::Failed { .. }) || self.is_usable(slot) {
            return Ok(());
        }
        Err(io::ErrorKind::NotConnected.into())
    }

    fn has_broken(&self, slot: &mut ConnectionSlot) -> bool {
        !matches!(slot, ConnectionSlot::Open { .. })
    }
}

/// The idle connections that are reserved for one primary's renewals, or for questions about its
/// topology, so that those need not queue behind callers. Only the slot that was used last is open.
pub(crate) struct ReservedConnections(Mutex<Vec<ConnectionSlot>>);

impl ReservedConnections {
    pub(crate) fn new() -> Self {
        Self(Mutex::new((0..RESERVED_CONNECTIONS).map(|_| ConnectionSlot::Empty).collect()))
    }

    /// The slot that was used last. `None` if all are in use.
    pub(super) fn take(&self) -> Option<ConnectionSlot> {
        self.0.lock().pop()
    }

    pub(super) fn put_back(&self, slot: ConnectionSlot) {
        let mut idle = self.0.lock();
        // A second slot is taken when the first is silent. An old connection could be as dead as
        // the first, so the others are closed, and such a retry dials.
        idle.fill_with(ConnectionSlot::default);
        idle.push(slot);
    }
}
