//! Gives waits and holds to the `metrics` crate.
//!
//! Its macros would build and hash the labels on every call, which costs a free lock 6% even with no
//! recorder. So each thread keeps the keys that it has made. There are few, since templates are static.

use std::cell::RefCell;
use std::time::Duration;

use hashbrown::HashMap;
use metrics::{Key, Label, Level, Metadata};

static METADATA: Metadata = Metadata::new(module_path!(), Level::INFO, Some(module_path!()));

/// A histogram of times, and a counter of outcomes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Series {
    Waits,
    Holds,
}

/// The names and labels of one series, for one template and outcome.
struct SeriesKeys {
    histogram: Key,
    counter: Key,
}

/// Where a static string is, and its length. That is quicker to hash and compare than its text.
type Place = *const str;

thread_local!(static KEYS: RefCell<HashMap<(Series, Place, Place), SeriesKeys>> = RefCell::default());

impl Series {
    pub(super) fn record(self, template: &'static str, outcome: &'static str, time: Duration) {
        let make_keys = || self.keys(template, outcome);
        let cached = KEYS.try_with(|keys| {
            keys.borrow_mut()
                .entry((self, template, outcome))
                .or_insert_with(make_keys)
                .record(time);
        });
        if cached.is_err() {
            make_keys().record(time);
        }
    }

    #[cold]
    fn keys(self, template: &'static str, outcome: &'static str) -> SeriesKeys {
        let (histogram, counter) = match self {
            Self::Waits => ("redis_lock_wait_seconds", "redis_lock_waits_total"),
            Self::Holds => ("redis_lock_hold_seconds", "redis_lock_holds_total"),
        };
        let (template, outcome) =
            (Label::new("template", template), Label::new("outcome", outcome));
        SeriesKeys {
            histogram: Key::from_parts(histogram, vec![template.clone()]),
            counter: Key::from_parts(counter, vec![template, outcome]),
        }
    }
}

impl SeriesKeys {
    fn record(&self, time: Duration) {
        metrics::with_recorder(|recorder| {
            recorder.register_histogram(&self.histogram, &METADATA).record(time);
            recorder.register_counter(&self.counter, &METADATA).increment(1);
        });
    }
}
