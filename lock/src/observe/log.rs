//! The library's log events, which a thread of their own gives to `tracing`.
//!
//! The subscriber is the program's code. It may block on a full pipe, and it may panic, as the usual
//! one does when it is called from a thread-local's destructor. On the thread that has the event, that
//! would stop renewals, leave a lock half taken, or abort the process.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Span, dispatcher, field};

use super::observer;
use crate::base::{Error, Party};
use crate::sys::{Background, BootInstant, WakeGroup};

/// While the subscriber blocks, events past this many are dropped. It is enough for a client to lose
/// all the locks that it can keep.
const MAX_QUEUED: usize = 250_000;
/// The longest that a caller waits for the subscriber.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(100);

/// What the library logs.
pub(crate) enum Event {
    Lost(Error),
    RenewalFailed(Error),
    ReleaseFailed { key: String, error: Error },
    LongWait { key: String, waited: Duration, holder: Option<Party> },
    TopologyUnknown(Error),
}

/// A queue of events. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Queue>);

/// What a [`Log`] points to.
#[derive(Default)]
struct Queue {
    state: Mutex<LogState>,
    emptied: WakeGroup,
}

/// What the mutex of a [`Queue`] protects.
#[derive(Default)]
struct LogState {
    entries: VecDeque<QueuedEvent>,
    /// Whether a thread is writing the entries, and will look for more before it stops.
    has_writer: bool,
}

/// An event, with the subscriber and the span of the thread that had it.
struct QueuedEvent {
    event: Event,
    dispatch: Dispatch,
    span: Span,
}

impl Log {
    /// Queues `event`. If no thread can be had, it stays queued until the next event or flush.
    pub(crate) fn record(&self, event: Event) {
        let entry = QueuedEvent {
            event,
            dispatch: dispatcher::get_default(Dispatch::clone),
            span: observer::call(Span::current).unwrap_or_else(Span::none),
        };
        let mut state = self.0.state.lock();
        if state.entries.len() < MAX_QUEUED {
            state.entries.push_back(entry);
        }
        drop(state);
        if self.become_writer() {
            let log = self.clone();
            if Background::Worker.spawn(move || log.write_all()).is_err() {
                self.0.state.lock().has_writer = false;
            }
        }
    }

    /// For a caller whose process may exit next. Waits a moment for the queued events to be written,
    /// or writes them itself if no thread could be had for that.
    pub(crate) fn flush(&self) {
        if self.become_writer() {
            self.write_all();
        }
        let has_writer = || self.0.state.lock().has_writer;
        self.0.emptied.wait_while(BootInstant::after(FLUSH_TIMEOUT), has_writer);
    }

    /// Returns whether the caller must now see that [`write_all`](Self::write_all) runs.
    fn become_writer(&self) -> bool {
        let mut state = self.0.state.lock();
        let is_needed = !state.has_writer && !state.entries.is_empty();
        state.has_writer |= is_needed;
        is_needed
    }

    fn write_all(&self) {
        while let Some(entry) = self.next_entry() {
            // The panic hook has reported a panic of the subscriber, and later events may still work.
            let _ = panic::catch_unwind(AssertUnwindSafe(|| entry.write()));
        }
        self.0.emptied.wake_all();
    }

    fn next_entry(&self) -> Option<QueuedEvent> {
        let mut state = self.0.state.lock();
        let entry = state.entries.pop_front();
        if entry.is_none() {
            *state = LogState::default();
        }
        entry
    }
}

impl QueuedEvent {
    fn write(self) {
        let Self { event, dispatch, span } = self;
        // Once any subscriber has been set, even the empty one, `tracing` no longer falls back on `log`.
        let _default = (!dispatch.is::<NoSubscriber>()).then(|| dispatcher::set_default(&dispatch));
        let _entered = (!span.is_none()).then(|| span.enter());
        match event {
            Event::Lost(error) => {
                let cause = error.loss_cause().map(field::display);
                tracing::warn!(key = error.key(), cause, "{error}");
            }
            Event::RenewalFailed(error) => {
                tracing::warn!(key = error.key(), %error, "a renewal failed, and will be retried");
            }
            Event::ReleaseFailed { key, error } => {
                tracing::warn!(?key, %error, "a release failed, and will be retried");
            }
            Event::LongWait { key, waited, holder } => {
                let holder = holder.map(field::display);
                tracing::info!(?key, holder, "still waiting for a lock after {waited:?}");
            }
            Event::TopologyUnknown(error) => tracing::debug!(%error, "cannot refresh the topology"),
        }
    }
}
