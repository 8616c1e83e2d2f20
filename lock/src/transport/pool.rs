//! The r2d2 pool of one server.
//!
//! r2d2 dials on its own thread, so even a hung name lookup cannot keep a caller past its deadline.

use std::convert::Infallible;
use std::sync::Arc;

use std::time::Duration;

use scheduled_thread_pool::{OnPoolDropBehavior, ScheduledThreadPool};

use super::connection::Connection;
use super::dialer::Dialer;
use crate::clock::BootInstant;
use crate::error::Error;

pub(super) const MAX_CONNECTIONS: usize = 8;

/// A connection that has been idle for this long is checked before use. That keeps "the server
/// had hung up" apart from "the request may have run".
const IDLE: Duration = Duration::from_millis(1);

/// A place for one connection.
#[derive(Default)]
pub(crate) enum ConnectionSlot {
    #[default]
    Closed,
    Open {
        connection: Connection,
        dialer: Arc<Dialer>,

        used: BootInstant,
    },
    /// A failed dial is pooled too. As an `Err`, r2d2 would keep the cause to itself and retry.
    Failed(Error, BootInstant),
}

impl ConnectionSlot {
    pub(super) fn dial(dialer: &Arc<Dialer>, deadline: BootInstant) -> Self {
        match dialer.dial(deadline) {
            Ok(connection) => {
                let now = BootInstant::now();
                Self::Open { connection, dialer: Arc::clone(dialer), used: now }
            }
            Err(error) => Self::Failed(error, BootInstant::now()),
        }
    }

    /// Whether this leads to `server`, has worked since `since`, and is still up.
    pub(super) fn is_usable(&mut self, server: &Arc<Dialer>, since: BootInstant) -> bool {
        let Self::Open { connection, dialer, used } = self else {
            return false;
        };
        Arc::ptr_eq(dialer, server)
            && *used >= since
            && (used.elapsed() < IDLE || connection.socket().is_quiet())
    }
}

pub(super) struct Manager(Arc<Dialer>);

impl r2d2::ManageConnection for Manager {
    type Connection = ConnectionSlot;
    type Error = Infallible;

    fn connect(&self) -> Result<ConnectionSlot, Infallible> {
        let deadline = self.0.backoff_before_connect();
        let slot = ConnectionSlot::dial(&self.0, deadline);
        if deadline.has_passed() {
            self.0.count_timeouts(1);
        }
        Ok(slot)
    }

    fn is_valid(&self, _: &mut ConnectionSlot) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, slot: &mut ConnectionSlot) -> bool {
        !matches!(slot, ConnectionSlot::Open { .. })
    }
}

pub(super) struct Pool {
    pool: r2d2::Pool<Manager>,
    dialer: Arc<Dialer>,
}

impl Pool {
    pub(super) fn new(dialer: &Arc<Dialer>) -> Self {
        let thread = ScheduledThreadPool::builder()
            .num_threads(1)
            .thread_name_pattern("lock-dialer")
            .on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled)
            .build();
        let pool = r2d2::Pool::builder()
            .thread_pool(Arc::new(thread))
            .max_size(MAX_CONNECTIONS as u32)
            .min_idle(Some(0))
            .test_on_check_out(false)
            .max_lifetime(None)
            .idle_timeout(None)
            .build_unchecked(Manager(Arc::clone(dialer)));
        Self { pool, dialer: Arc::clone(dialer) }
    }

    /// A connection that has worked since `since`, or a dial that failed after this call began.
    pub(super) fn get(
        &self,
        since: BootInstant,
        deadline: BootInstant,
    ) -> Result<r2d2::PooledConnection<Manager>, Error> {
        let asked = BootInstant::now();
        while let Ok(mut slot) = self.pool.get_timeout(deadline.remaining()) {
            if slot.is_usable(&self.dialer, since) {
                return Ok(slot);
            }
            match std::mem::take(&mut *slot) {
                ConnectionSlot::Failed(error, at) if at >= asked => return Err(error),
                _ if deadline.has_passed() => break,
                _ => {}
            }
        }
        Err(self.dialer.timed_out())
    }
}
