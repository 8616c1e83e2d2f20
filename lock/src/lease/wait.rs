//! How long one call may wait, and what can end the wait early.

use std::time::Duration;

use super::ClientShared;
use crate::clock::BootInstant;
use crate::error::{Error, ErrorKind};
use crate::park::{Cancel, Parker};

/// How far a request may run past the end of the wait. Even a call that only tries gets this long
/// to connect, and this long again for its answer.
const OVERRUN: Duration = Duration::from_millis(400);
/// Even a call that only tries outlasts a closed connection or a stale cluster map.
const SHORTEST_OUTAGE: Duration = Duration::from_millis(100);
const LONG_WAIT: Duration = Duration::from_secs(10);
const FIRST_PROBE: Duration = Duration::from_secs(1);
const PROBE_PERIOD: Duration = Duration::from_millis(400);

pub(crate) struct WaitContext<'a> {
    client_shared: &'a ClientShared,
    started: BootInstant,
    end: BootInstant,
    cancel: Option<&'a Cancel>,
    pub(crate) parker: Parker,
    /// Since when Redis has failed this call without a break.
    pub(crate) failing_since: Option<BootInstant>,
    /// Run now and then once a wait is a second old. Its error ends the wait.
    probe: Option<(BootInstant, Probe<'a>)>,
    /// Told of an outage that lasts, or that ends the wait.
    pub(crate) on_outage: Option<Box<dyn Fn(BootInstant) + 'a>>,
    stage: Stage,
}

type Probe<'a> = Box<dyn FnMut() -> Result<(), Error> + 'a>;

#[derive(PartialEq)]
enum Stage {
    NotWaited,
    Waited,
    Reported,
}

impl<'a> WaitContext<'a> {
    pub(crate) fn new(
        client_shared: &'a ClientShared,
        started: BootInstant,
        wait: Option<Duration>,
        cancel: Option<&'a Cancel>,
    ) -> Self {
        let end = wait.map_or(BootInstant::NEVER, |wait| started + wait);
        let (parker, stage) = (Parker::current(), Stage::NotWaited);
        Self {
            client_shared,
            started,
            end,
            cancel,
            parker,
            failing_since: None,
            probe: None,
            on_outage: None,
            stage,
        }
    }

    /// When any request must be back, for a wait of `wait` that began at `started`.
    pub(crate) fn last_moment(started: BootInstant, wait: Option<Duration>) -> BootInstant {
        wait.map_or(BootInstant::NEVER, |wait| started + wait.max(OVERRUN) + OVERRUN)
    }

    pub(crate) fn request_deadline(&self) -> BootInstant {
        Self::last_moment(self.started, Some(self.end - self.started))
    }

    pub(crate) fn set_probe(&mut self, probe: Probe<'a>) {
        self.probe = Some((BootInstant::after(FIRST_PROBE), probe));
    }

    pub(crate) fn is_endless(&self) -> bool {
        self.end == BootInstant::NEVER
    }

    pub(crate) fn is_over(&self) -> bool {
        !self.is_endless() && self.end.has_passed()
    }

    pub(crate) fn check_cancel(&self) -> Result<(), Error> {
        match self.cancel.is_some_and(Cancel::is_cancelled) {
            true => Err(Error::of(ErrorKind::Cancelled, "the wait was cancelled")),
            false => Ok(()),
        }
    }

    /// Sleeps for at most `pause`, and less if the wait ends or the bell rings.
    pub(crate) fn sleep(&mut self, key: &str, pause: Duration) -> Result<(), Error> {
        if self.stage != Stage::Reported && self.started.elapsed() >= LONG_WAIT {
            tracing::info!(key = ?key, "still waiting for a lock after {LONG_WAIT:?}");
            self.enter(Stage::Reported);
        }
        let mut until = BootInstant::after(pause).min(self.end);
        if let Some((due, probe)) = &mut self.probe {
            if due.has_passed() {
                probe()?;
                *due = BootInstant::after(PROBE_PERIOD);
            }
            until = until.min(*due);
        }
        self.park_until(until)
    }

    /// The same for a thread that waits for a notification, which is no wait for a lock.
    pub(super) fn park_until(&mut self, until: BootInstant) -> Result<(), Error> {
        if self.stage == Stage::NotWaited {
            self.enter(Stage::Waited);
        }
        let _subscription = self.cancel.map(|cancel| cancel.0.subscribe(&self.parker));
        self.check_cancel()?;
        self.parker.park_until(until);
        self.check_cancel()
    }

    fn enter(&mut self, stage: Stage) {
        if std::mem::replace(&mut self.stage, stage) == Stage::NotWaited {
            self.client_shared.stats.waiting.add(1);
            self.client_shared.stats.waits.add(1);
        }
    }

    /// Backs off after a request that was sent at `sent` and failed, or gives up with its error.
    pub(super) fn back_off_or_fail(
        &mut self,
        error: Error,
        sent: BootInstant,
        pause: Duration,
    ) -> Result<(), Error> {
        if !error.is_transient() {
            return Err(error);
        }
        let since = (*self.failing_since.get_or_insert(sent)).max(self.started);
        let give_up = match self.is_endless() {
            true => since + self.client_shared.transport.config.max_outage,
            false => self.end.max(self.started + SHORTEST_OUTAGE),
        };
        let giving_up = give_up.has_passed();
        if let Some(report) = &self.on_outage
            && (giving_up || since.elapsed() >= OVERRUN)
        {
            report(since);
        }
        if giving_up {
            return Err(error);
        }
        self.park_until(BootInstant::after(pause).min(give_up))
    }
}

impl Drop for WaitContext<'_> {
    fn drop(&mut self) {
        if self.stage != Stage::NotWaited {
            self.client_shared.stats.waiting.decrement();
            self.client_shared.stats.waited_micros.add(self.started.elapsed().as_micros() as u64);
        }
    }
}
